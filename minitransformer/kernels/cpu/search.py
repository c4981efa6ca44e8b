"""The few best tokens of a large vocabulary, without sorting it."""

from typing import Any

import numpy as np

from .common import row_sums, supported

FOLDS = 32
MOST = 32  # tokens; the work grows with the square of their number, so for more a partition wins
ROWS = 32  # at a time, so that each is read from memory once
SAFE_LOGIT = 50  # a row's maximum within this needs no shift to keep its exponentials in range


def best_tokens(logits: np.ndarray, *, count: int) -> Any:
    """Fold each row into short columns. Its best tokens lie in the columns with the best maxima."""
    rows, size = logits.shape
    width = size // FOLDS
    if not supported(logits) or width <= count or count > MOST:
        return NotImplemented
    maxima, log_sums = np.empty((rows, width), logits.dtype), np.empty(rows, logits.dtype)
    buffer = np.empty_like(logits[:ROWS])
    for start in range(0, rows, ROWS):
        some = slice(start, start + ROWS)
        block = logits[some]
        block[:, : FOLDS * width].reshape(-1, FOLDS, width).max(axis=1, out=maxima[some])
        log_sums[some] = log_sum_exp(block, maxima[some], buffer[: len(block)])

    tops, columns = take_best(maxima, count)
    if np.isneginf(tops).any():  # then some column was taken twice
        return NotImplemented
    columns.sort(axis=1)
    folded = (columns[:, None, :] + width * np.arange(FOLDS)[:, None]).reshape(rows, -1)
    rest = np.broadcast_to(np.arange(FOLDS * width, size), (rows, size % FOLDS))
    ids, each = np.concatenate([folded, rest], axis=1), np.arange(rows)
    values = logits.reshape(-1).take(ids + size * each[:, None])
    best, places = take_best(values, count)
    return best - log_sums[:, None], ids[each[:, None], places]


def take_best(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Remove each row's largest, and return them with their places. So few beat a partition."""
    each = np.arange(len(values))
    best, places = np.empty((len(each), count), values.dtype), np.empty((len(each), count), int)
    for i in range(count):
        places[:, i] = place = values.argmax(axis=1)
        best[:, i], values[each, place] = values[each, place], -np.inf
    return best, places


def log_sum_exp(block: np.ndarray, maxima: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    unfolded = block[:, FOLDS * maxima.shape[1] :]
    top = np.maximum(maxima.max(axis=1), unfolded.max(axis=1, initial=-np.inf))
    if np.abs(top).max() <= SAFE_LOGIT:
        return np.log(row_sums(np.exp(block, out=buffer)))
    return np.log(row_sums(np.exp(block - top[:, None], out=buffer))) + top
