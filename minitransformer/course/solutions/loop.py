"""Batches, validation, a training loop and greedy decoding."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

import minitransformer as mt

PAD, START, END = range(3)
BATCH, PEAK_RATE, WARMUP = 32, 0.005, 50

Pairs = list[tuple[list[int], list[int]]]


def padded(rows: list[list[int]]) -> np.ndarray:
    longest = max(map(len, rows))
    return np.array([row + [PAD] * (longest - len(row)) for row in rows])


def batches(pairs: Pairs, size: int, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
    order = rng.permutation(len(pairs))
    for first in range(0, len(pairs), size):
        chosen = [pairs[i] for i in order[first : first + size]]
        src = padded([[*source, END] for source, _ in chosen])
        tgt_in = padded([[START, *target] for _, target in chosen])
        tgt_out = padded([[*target, END] for _, target in chosen])
        yield src, tgt_in, tgt_out


@contextlib.contextmanager
def evaluating(model: mt.Transformer) -> Iterator[None]:
    was_training = model.training
    model.eval()
    with mt.no_grad():
        yield
    model.train(was_training)


def validate(model: mt.Transformer, pairs: Pairs) -> float:
    total, tokens = 0.0, 0
    with evaluating(model):
        for src, tgt_in, tgt_out in batches(pairs, 256, np.random.default_rng(0)):
            count = int((tgt_out != PAD).sum())  # a batch's loss is the mean over these
            total += model.loss(src, tgt_in, tgt_out, smoothing=0.0).item() * count
            tokens += count
    return total / tokens


def train(
    model: mt.Transformer, pairs: Pairs, held_out: Pairs, steps: int, rng: np.random.Generator
) -> list[float]:
    def rate(step: int) -> float:
        return PEAK_RATE * min(step / WARMUP, 1) * (1 - (step - 1) / steps)

    adam, losses = mt.optim.Adam(model.parameters(), rate), []
    endless = (batch for _ in itertools.count() for batch in batches(pairs, BATCH, rng))
    model.train()
    for step in range(1, steps + 1):
        src, tgt_in, tgt_out = next(endless)
        adam.zero_grad()
        model.loss(src, tgt_in, tgt_out).backward()
        adam.step()
        if step % 100 == 0 or step == steps:
            losses.append(validate(model, held_out))
    return losses


def decode(model: mt.Transformer, sources: list[list[int]], limit: int) -> list[list[int]]:
    src = padded([[*source, END] for source in sources])
    written = np.full((len(sources), 1), START)
    with evaluating(model):
        while written.shape[1] <= limit and not (written == END).any(axis=1).all():
            logits = model(src, written).numpy()[:, -1]
            logits[:, [PAD, START]] = -np.inf
            written = np.column_stack([written, logits.argmax(axis=-1)])
    rows = written[:, 1:].tolist()
    return [row[: row.index(END)] if END in row else row for row in rows]
