"""Token ids kept in arrays, and the batches made from them."""

import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..support import streams
from ..support.tokens import END, PAD, START, UNKNOWN

SMALLEST_BATCH = 256  # tokens worth a thread of their own; with fewer, the time goes to Python
TARGET_COST = 2  # the work on a target token, in source tokens: roughly, over the presets


class Sentences:
    """Many sentences in one flat array, each followed by the end token."""

    def __init__(self, sentences: Iterable[Sequence[int]]) -> None:
        ids, lengths = array.array("i"), array.array("i")
        for sentence in sentences:
            ids.extend(sentence)
            ids.append(END)
            lengths.append(len(sentence) + 1)
        self.ids, self.lengths = np.array(ids), np.array(lengths)
        self.starts = np.cumsum(self.lengths) - self.lengths

    def padded(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), the longest of them)."""
        places = np.arange(self.lengths[rows].max())
        ids = self.ids.take(self.starts[rows, None] + places, mode="clip")
        return np.where(places < self.lengths[rows, None], ids, PAD).astype(np.int64)


@dataclass(frozen=True)
class Batch:
    src: np.ndarray  # (sentences, source length), ending in END and then padding
    targets: np.ndarray  # (sentences, target length), likewise

    @property
    def inputs(self) -> np.ndarray:
        """What the decoder reads: the targets, shifted right behind a start token."""
        shifted = np.roll(self.targets, 1, axis=1)
        shifted[:, 0] = START
        return np.where(self.targets == PAD, PAD, shifted)

    @property
    def tokens(self) -> int:
        return int(np.count_nonzero(self.targets != PAD))

    def split(self, parts: int) -> list["Batch"]:
        """Up to `parts` micro-batches of about equal work, each cut to its own length."""
        src, tgt = (self.src != PAD).sum(axis=1), (self.targets != PAD).sum(axis=1)
        cost, parts = src + TARGET_COST * tgt, min(parts, 2**31)
        for _ in range(3):  # a sentence costs what it is padded to, which depends on the cut
            part = (np.cumsum(cost) - cost / 2) * parts // cost.sum()
            groups = [part == i for i in np.unique(part)]
            for g in groups:
                cost[g] = src[g].max() + TARGET_COST * tgt[g].max()
        return [Batch(self.src[g, : src[g].max()], self.targets[g, : tgt[g].max()]) for g in groups]


def drop_words(ids: np.ndarray, rate: float) -> np.ndarray:
    """Some tokens become the unknown one, so that the model cannot lean on any single word."""
    dropped = streams.generator().random(ids.shape) < rate
    return np.where(dropped & ~np.isin(ids, (PAD, START, END)), UNKNOWN, ids)


@dataclass(frozen=True)
class Corpus:
    src: Sentences
    tgt: Sentences

    def __len__(self) -> int:
        return len(self.src.lengths)

    def batch(self, rows: np.ndarray) -> Batch:
        return Batch(self.src.padded(rows), self.tgt.padded(rows))

    def epoch(self, seed: list[int], tokens: int, sentences: int | None = None) -> list[np.ndarray]:
        """The rows of each batch. A seed gives the same ones again, which resuming relies on."""
        # Sorting by the target's length alone would need less padding, but each update would then
        # pull all outputs towards one length.
        src, tgt = self.src.lengths, self.tgt.lengths
        batches = shuffled(np.maximum(src, tgt), seed, tokens, sentences)
        # Short targets first and short sources last, so that `Batch.split` can trim both.
        key = tgt if sentences else tgt - src
        return [rows[np.argsort(key[rows], kind="stable")] for rows in batches]


def shuffled(
    lengths: np.ndarray, seed: list[int], tokens: int, count: int | None
) -> list[np.ndarray]:
    """The rows of each batch: any `count`, or else up to `tokens` in rows of like length."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(lengths))
    if count:
        return [order[i : i + count] for i in range(0, len(order), count)]
    batches = fill(order[np.argsort(lengths[order], kind="stable")], lengths, tokens)
    return [batches[i] for i in rng.permutation(len(batches))]


def fill(order: np.ndarray, lengths: np.ndarray, tokens: int) -> list[np.ndarray]:
    """Cut `order` into runs of at most `tokens` with padding. A longer sentence goes alone."""
    batches, start = [], 0
    while start < len(order):
        most = min(tokens // int(lengths[order[start]]), len(order))
        longest = np.maximum.accumulate(lengths[order[start : start + most]])
        size = max(1, int(np.count_nonzero(longest * np.arange(1, len(longest) + 1) <= tokens)))
        batches.append(order[start : start + size])
        start += size
    return batches


def fill_evenly(
    order: np.ndarray, lengths: np.ndarray, tokens: int, workers: int
) -> list[np.ndarray]:
    """Like `fill`, but in batches of about equal work, so that no worker is left to finish alone.

    Padding costs a search little time, so it is not counted until it would double `tokens`.
    """
    work, total = np.cumsum(lengths[order]), int(lengths[order].sum())
    needed = -(-total // max(tokens, 1))
    count = max(needed, min(-(-needed // workers) * workers, -(-total // SMALLEST_BATCH)))
    shares = np.split(order, np.searchsorted(work, np.linspace(0, total, count + 1)[1:-1], "right"))
    return [rows for share in shares for rows in fill(share, lengths, 2 * tokens)]
