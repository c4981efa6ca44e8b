"""The copy task: read a sequence of digits, and write it again, or backward."""

from dataclasses import replace

import numpy as np

from .dataset import Dataset, build, digest_of
from .text import Pair
from .tokenizers import Digits

LONGEST = 10
TRAIN, VALID, TEST = range(3)  # each has a random stream of its own


def draw(count: int, seed: list[int], reverse: bool = False, shortest: int = 1) -> list[Pair]:
    rng = np.random.default_rng(seed)
    lengths = rng.integers(shortest, LONGEST + 1, count).tolist()
    digits = rng.integers(0, 10, (count, LONGEST)).tolist()
    lines = [" ".join(map(str, row[:n])) for row, n in zip(digits, lengths, strict=True)]
    return [(line, line[::-1] if reverse else line) for line in lines]


def dataset(count: int, seed: int, reverse: bool = False) -> Dataset:
    train, valid = draw(count, [seed, TRAIN], reverse), draw(200, [seed, VALID], reverse)
    data = build(train, valid, Digits(), 2 * LONGEST, print)
    return replace(data, digest=digest_of(draw(9, [0], reverse)))  # of the task, whatever the seed
