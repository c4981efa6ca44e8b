"""Products, diagonals and norms."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...support import backend
from ...support.backend import narrow, widen
from ..dispatch import implements
from ..tensor import Axis, Tensor, axes_of, operands
from .elementwise import where
from .reductions import root
from .shapes import as_tensor, moveaxis


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    """Move the summed axes next to each other, and it is one matrix product."""
    a, b = operands(a, b)
    ours, theirs = (range(-axes, 0), range(axes)) if np.isscalar(axes) else axes  # type: ignore
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    summed = [a.shape[i] for i in ours]
    if summed != [b.shape[i] for i in theirs]:
        raise ValueError(f"axes {ours} of {a.shape} do not match axes {theirs} of {b.shape}")
    a, b = moveaxis(a, ours, range(-len(ours), 0)), moveaxis(b, theirs, range(len(theirs)))
    left, right, k = a.shape[: a.ndim - len(ours)], b.shape[len(ours) :], math.prod(summed)
    return (a.reshape(math.prod(left), k) @ b.reshape(k, math.prod(right))).reshape(left + right)


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    a, b = operands(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.outer)
def outer(a: Any, b: Any) -> Tensor:
    a, b = operands(a, b)
    return a.reshape(a.size, 1) @ b.reshape(1, b.size)


def diagonal_places(rows: int, columns: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    places = np.arange(max(0, -offset), min(rows, columns - offset))
    return places, places + offset


@implements(np.diagonal)
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    a = moveaxis(a, (axis1, axis2), (-2, -1))
    return a[(..., *diagonal_places(a.shape[-2], a.shape[-1], offset))]


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return diagonal(as_tensor(a, dtype), offset, axis1, axis2).sum(-1)


@implements(np.diag)
def diag(v: Tensor, k: int = 0) -> Tensor:
    """A matrix's diagonal, or the matrix that has this vector as its diagonal."""
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs a vector or a matrix, not shape {v.shape}")
    if v.ndim == 2:
        return diagonal(v, k)
    size = len(v) + abs(k)
    places = tuple(backend.on_device_of(v, x) for x in diagonal_places(size, size, k))
    return backend.scatter_add(v, places, (size, size))


@implements(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """Any norm of vectors, or the Frobenius norm of matrices."""
    axes = axes_of(x, axis)
    if ord is not None and (len(axes) != 2 if ord == "fro" else len(axes) != 1 or type(ord) is str):
        raise TypeError(f"ord={ord!r} over {len(axes)} axes is neither a vector norm nor Frobenius")
    wide = widen(x) if backend.is_float(x.dtype) else x.astype(np.float64)
    if ord in (None, "fro", 2):
        return narrow(root((wide * wide).sum(axes, keepdims)), x)
    # A power above 1 smooths the kink at 0, where `abs` would hide the second derivative.
    sizes = where(wide < 0, -wide, wide) if 1 < ord < math.inf else wide.abs()
    if ord in (math.inf, -math.inf):
        return narrow((sizes.max if ord > 0 else sizes.min)(axes, keepdims), x)
    if ord == 0:
        return narrow(where(sizes == 0, sizes, 1).sum(axes, keepdims), x)
    return narrow(root((sizes**ord).sum(axes, keepdims), ord), x)
