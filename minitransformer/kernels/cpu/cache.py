"""A cache that is written in place, in room that doubles when it runs out."""

from typing import Any

import numpy as np

from .common import supported

FIRST_ROOM = 16  # tokens


def with_room(rows: int, length: int, like: np.ndarray) -> np.ndarray:
    """An empty (rows, length, features), as the start of a longer array.

    It is stored by position, so that attention reads a few long runs and no unused room.
    """
    room = max(2 * length, FIRST_ROOM)
    return np.empty((room, rows, like.shape[2]), like.dtype)[:length].swapaxes(0, 1)


def append(new: np.ndarray, *, past: np.ndarray | None) -> Any:
    if not supported(new, past) or new.ndim != 3:
        return NotImplemented
    if past is not None and past.shape[::2] != new.shape[::2]:
        return NotImplemented
    start = 0 if past is None else past.shape[1]
    stop = start + new.shape[1]
    whole: Any = None if past is None else past.base
    if past is not None and starts(past, whole) and stop <= len(whole):
        longer = whole[:stop, : len(new)].swapaxes(0, 1)
    else:
        longer = with_room(len(new), stop, new)
        if past is not None:
            longer[:, :start] = past
    longer[:, start:] = new
    return longer


def starts(past: np.ndarray, whole: Any) -> bool:
    return whole is not None and whole.strides == past.swapaxes(0, 1).strides


def take_rows(past: np.ndarray, *, rows: np.ndarray) -> Any:
    """Copies only the rows that move."""
    if len(rows) > len(past):
        return NotImplemented
    moved = np.flatnonzero(rows != np.arange(len(rows)))
    whole: Any = past.base
    if len(moved) and past.ndim == 3 and starts(past, whole):
        # As rows of one matrix, which `take` copies with the GIL released.
        flat, positions = whole.reshape(-1, past.shape[2]), np.arange(past.shape[1])[:, None]
        first = positions * whole.shape[1]
        flat[first + moved] = flat.take(first + rows[moved], axis=0)
    elif len(moved):
        past[moved] = past[rows[moved]]
    return past[: len(rows)]
