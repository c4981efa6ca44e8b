"""A cache that is written in place, in room that doubles when it runs out."""

from typing import Any

import numpy as np

from .common import supported

FIRST_ROOM = 16  # tokens


def append(new: np.ndarray, *, past: np.ndarray | None, axis: int = -2) -> Any:
    """The result is the start of a longer array, which is stored by position. So attention reads
    a few long runs, and no unused room. `past` is used up.
    """
    if axis != -2 or new.ndim < 3 or not supported(new, past):
        return NotImplemented
    new = by_position(new)
    old = new[:0] if past is None else by_position(past)
    if old.shape[1:] != new.shape[1:]:
        return NotImplemented
    start, stop, whole = len(old), len(old) + len(new), old.base
    if past is None or whole is None or whole.strides != old.strides or stop > len(whole):
        whole = np.empty((max(2 * stop, FIRST_ROOM), *new.shape[1:]), new.dtype)
        whole[:start] = old
    longer = whole[:stop, : new.shape[1]]
    longer[start:] = new
    return longer.transpose(*range(1, new.ndim - 1), 0, -1)


def by_position(x: np.ndarray) -> Any:
    return x.transpose(-2, *range(x.ndim - 2), -1)


def take_rows(past: Any, rows: np.ndarray) -> Any:
    """`past[rows]`, for what `append` gave. It copies only the rows that move."""
    if len(rows) > len(past):
        return append(past[rows], past=None)
    moved, whole = np.flatnonzero(rows != np.arange(len(rows))), past.base
    if len(moved):  # as rows of one matrix, which `take` copies with the GIL released
        flat = whole.reshape(-1, whole[0, 0].size)
        first = np.arange(past.shape[-2])[:, None] * whole.shape[1]
        flat[first + moved] = flat.take(first + rows[moved], axis=0)
    return past[: len(rows)]


def staying_put(origins: np.ndarray) -> np.ndarray:
    """An order for each row, in which the first item that comes from a place takes that place.

    The rest fill the gaps. A cache in this order has few rows to move.
    """
    (count, width), items = origins.shape, np.arange(origins.shape[1])
    rows, first = np.arange(count)[:, None], np.full((count, origins.max() + 1), width)
    np.minimum.at(first, (rows, origins), items)
    stays = (first[rows, origins] == items) & (origins < width)
    order = np.full(origins.shape, -1)
    order[np.nonzero(stays)[0], origins[stays]] = np.nonzero(stays)[1]
    order[order < 0] = np.nonzero(~stays)[1]
    return order
