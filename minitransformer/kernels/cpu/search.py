"""The few best tokens of a large vocabulary, without sorting it."""

from typing import Any

import numpy as np

from .common import row_sums, supported

FOLDS = 16
ROWS = 32
SAFE_LOGIT = 50  # a row's maximum within this needs no shift to keep its exponentials in range


def best_tokens(logits: np.ndarray, *, count: int) -> Any:
    """Fold each row into short columns. Its best tokens lie in the columns with the best maxima."""
    rows, size = logits.shape
    width = size // FOLDS
    if not supported(logits) or width <= count:
        return NotImplemented
    if count == 1:
        ids = logits.argmax(axis=1)[:, None]
    else:
        maxima = logits[:, : FOLDS * width].reshape(rows, FOLDS, width).max(axis=1)
        columns = np.sort(np.argpartition(maxima, -count, axis=1)[:, -count:], axis=1)
        folded = (columns[:, None, :] + width * np.arange(FOLDS)[:, None]).reshape(rows, -1)
        rest = np.broadcast_to(np.arange(FOLDS * width, size), (rows, size % FOLDS))
        ids = np.concatenate([folded, rest], axis=1)
        order = np.argsort(-np.take_along_axis(logits, ids, axis=1), axis=1, kind="stable")
        ids = np.take_along_axis(ids, order[:, :count], axis=1)
    best = np.take_along_axis(logits, ids, axis=1)
    return best - log_sum_exp(logits, best[:, :1]), ids


def log_sum_exp(logits: np.ndarray, top: np.ndarray) -> np.ndarray:
    """A few rows at a time, so that the exponentials never leave the cache."""
    shifts = np.abs(top).max() > SAFE_LOGIT
    buffer, sums = np.empty_like(logits[:ROWS]), np.empty_like(top)
    for start in range(0, len(logits), ROWS):
        rows = slice(start, start + ROWS)
        block = logits[rows] - top[rows] if shifts else logits[rows]
        sums[rows, 0] = row_sums(np.exp(block, out=buffer[: len(block)]))
    return np.log(sums) + top * shifts
