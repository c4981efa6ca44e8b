"""An array as the page shows it: its numbers if it is small, and otherwise a heat map."""

import base64
from typing import Any

import numpy as np

from ...autograd.tensor import raw
from ...support import backend
from ..faults import fault_of

MOST_NUMBERS, WIDEST_ROW = 64, 16
MOST_CELLS = (24, 32)  # a heat map's rows and columns
ZERO, NOT_FINITE = 127, 255  # a cell is one byte, and 0 to 254 stand for −scale to scale


def encoded(array: np.ndarray) -> str:
    return base64.b64encode(array.tobytes()).decode()


def as_text(numbers: Any) -> list[str]:
    """JSON has no NaN and no infinity."""
    return [str(x) for x in np.ravel(numbers)]


def described(array: Any) -> dict[str, Any]:
    """The last axis gives the columns, and all the others together give the rows."""
    x = backend.to_numpy(raw(array))
    x = backend.widen(x) if backend.is_float(x.dtype) else x * 1  # so that True becomes 1
    finite = np.isfinite(x)
    found: dict[str, Any] = {"shape": x.shape, "norm": str(np.linalg.norm(x.astype(float)))}
    if not finite.all():
        found |= {"fault": fault_of(x), "faults": int((~finite).sum())}
    if not x.size or (x.size <= MOST_NUMBERS and x.shape[-1:] <= (WIDEST_ROW,)):
        return found | {"numbers": as_text(x)}

    cells = pooled(x.reshape(-1, x.shape[-1]))
    usable = x if finite.all() else x[finite]
    low, high = (usable.min(), usable.max()) if usable.size else (0, 0)
    scale = max(abs(float(low)), abs(float(high))) or 1.0
    codes = np.where(np.isfinite(cells), np.round(cells / scale * ZERO) + ZERO, NOT_FINITE)
    picture = {"cells": encoded(codes.astype(np.uint8)), "columns": cells.shape[1]}
    return found | picture | {"range": as_text([low, high] if usable.size else [])}


def pooled(table: np.ndarray) -> np.ndarray:
    """Each cell takes the number of its block that is furthest from 0, so a NaN always shows."""
    low = high = table
    for axis, (size, most) in enumerate(zip(table.shape, MOST_CELLS, strict=True)):
        starts = np.linspace(0, size, min(size, most), endpoint=False).astype(int)
        low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
    return np.where(np.abs(low) > np.abs(high), low, high).astype(float)
