"""Sampling: draw each next token at random, from the likely ones."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from ..support.backend import to_numpy
from ..support.errors import InputError
from ..support.fields import field, validate
from .decoder import Decoder


@dataclass(frozen=True, kw_only=True)
class Sampling:
    max_new_tokens: int = field(100, "stop after this many tokens", least=0)
    temperature: float = field(1.0, "divide the logits by this; 0 is greedy decoding", least=0)
    top_k: int | None = field(None, "sample from only this many likeliest tokens", least=1)
    top_p: float | None = field(None, "nucleus sampling: the probability to keep", least=0, most=1)
    seed: int | None = field(None, "the random seed, which makes the text repeat", least=0)
    samples: int = field(1, "continuations of each prompt", least=1, below=2**20)

    def __post_init__(self) -> None:
        validate(self)


def draw(logits: np.ndarray, how: Sampling, rng: np.random.Generator) -> int:
    """One token from softmax(logits / temperature), after top-k and then top-p."""
    if not np.isfinite(logits.max()):
        raise InputError("the model's outputs are not finite; its weights are damaged")
    if how.temperature == 0:
        return int(logits.argmax())
    ids = np.arange(len(logits))
    if how.top_k is not None or how.top_p is not None:
        ids = np.argsort(-logits, kind="stable")[: how.top_k]
    with np.errstate(over="ignore"):  # a tiny temperature
        totals = np.exp((logits[ids].astype(float) - logits.max()) / how.temperature).cumsum()
    if how.top_p is not None:
        totals = totals[: totals.searchsorted(how.top_p * totals[-1]) + 1]
    return int(ids[totals.searchsorted(rng.random() * totals[-1], side="right")])


def sample(
    decoder: Decoder,
    start: np.ndarray,
    how: Sampling,
    rngs: list[np.random.Generator],
    ends: Collection[int] = (),
) -> Iterator[tuple[int, int]]:
    """Yields (row, token) as each is drawn. A row has its own stream, and stops at an end token."""
    live, tokens = np.arange(len(start)), start
    for _ in range(how.max_new_tokens):
        logits = to_numpy(decoder.step(tokens[:, None]))  # the one wait for a GPU
        tokens = np.array([draw(x, how, rngs[row]) for row, x in zip(live, logits, strict=True)])
        going = np.flatnonzero(~np.isin(tokens, list(ends)))
        if not len(going):
            break
        if len(going) < len(live):
            live, tokens = live[going], tokens[going]
            decoder.select(going, np.zeros((len(going), 1), int))
        yield from zip(live.tolist(), tokens.tolist(), strict=True)
