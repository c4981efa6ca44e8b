"""Functions that only move elements about. Most are a reshape, a transpose or an index."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ...support import backend
from ...support.backend import Array
from .. import rules
from ..dispatch import NUMPY, implements
from ..tensor import Axis, Tensor, apply, axes_of, index_into, operands, raw, tensor
from .elementwise import where

ALL = slice(None)


def as_tensor(x: Any, dtype: Any = None, out: Any = None) -> Tensor:
    """A function's main argument, with NumPy's `dtype` and `out` dealt with."""
    if out is not None:
        raise TypeError("out= would write over an array, and lose the gradient")
    x = x if isinstance(x, Tensor) else Tensor(x) if backend.is_array(x) else tensor(x)
    return x if dtype is None else x.astype(dtype)


def on_axis(axis: int, part: Any) -> tuple[Any, ...]:
    return (*[ALL] * axis, part)


def outline(a: Tensor) -> np.ndarray:
    """An array of a's shape that takes no memory, on which NumPy can work out a new shape."""
    return np.broadcast_to(False, a.shape)


def on_host(x: Any) -> np.ndarray:
    return backend.to_numpy(raw(x))


@implements(np.reshape)
def reshape(a: Tensor, shape: Any, order: str = "C") -> Tensor:
    if order not in ("C", "F"):
        raise ValueError(f'order must be "C" or "F", not {order!r}: a Tensor has no one layout')
    return a.reshape(shape) if order == "C" else a.T.reshape(np.atleast_1d(shape)[::-1].tolist()).T


@implements(np.ravel)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    return reshape(a, -1, order)


@implements(np.copy)
def copy(a: Tensor) -> Tensor:
    """New memory, through which the gradient passes."""
    return a.astype(a.dtype)


@implements(np.ndarray.flatten)
def flatten(a: Tensor, order: str = "C") -> Tensor:
    if not isinstance(order, str):
        raise TypeError("flatten takes no axis, as in NumPy; use x.reshape(len(x), -1)")
    return copy(ravel(a, order))


@implements(np.squeeze)
def squeeze(a: Tensor, axis: Axis = None) -> Tensor:
    return a.reshape(np.squeeze(outline(a), axis).shape)


@implements(np.expand_dims)
def expand_dims(a: Tensor, axis: Any) -> Tensor:
    return a.reshape(np.expand_dims(outline(a), axis).shape)


@implements(np.moveaxis)
def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    sources, places = (normalize_axis_tuple(x, a.ndim) for x in (source, destination))
    if len(sources) != len(places):
        raise ValueError("moveaxis needs as many destinations as sources")
    moved = dict(zip(places, sources, strict=True))
    rest = [i for i in range(a.ndim) if i not in sources]
    return a.transpose([moved[i] if i in moved else rest.pop(0) for i in range(a.ndim)])


@implements(np.broadcast_to)
def broadcast_to(array: Tensor, shape: Any) -> Tensor:
    return apply(rules.broadcast_to, array, shape=shape)


@implements(np.concatenate)
def concatenate(parts: Sequence[Any], axis: int | None = 0) -> Tensor:
    """Join Tensors along an axis that they have."""
    if axis is None:
        return concatenate([part.reshape(-1) for part in operands(*parts)])
    return apply(rules.concatenate, *operands(*parts), axis=axis)


@implements(np.stack)
def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Join Tensors of one shape along a new axis."""
    tensors = operands(*parts)
    if len({part.shape for part in tensors}) != 1:
        raise ValueError(f"stack needs Tensors of one shape, not {[x.shape for x in tensors]}")
    shape = np.expand_dims(outline(tensors[0]), axis).shape
    return concatenate([part.reshape(shape) for part in tensors], axis)


@implements(np.hstack)
def hstack(tup: Sequence[Any]) -> Tensor:
    parts = [x.reshape(x.shape or 1) for x in operands(*tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.vstack)
def vstack(tup: Sequence[Any]) -> Tensor:
    return concatenate([x.reshape(np.atleast_2d(outline(x)).shape) for x in operands(*tup)])


@implements(np.split)
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    np.split(outline(ary), on_host(indices_or_sections).tolist(), axis)  # for NumPy's own errors
    return array_split(ary, indices_or_sections, axis)


@implements(np.array_split)
def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    axis, cuts = normalize_axis_index(axis, ary.ndim), on_host(indices_or_sections).tolist()
    if not isinstance(cuts, list):  # a number of parts
        sizes = [part.shape[axis] for part in np.array_split(outline(ary), cuts, axis)]
        cuts = list(itertools.accumulate(sizes[:-1]))
    return [ary[on_axis(axis, slice(*span))] for span in itertools.pairwise([0, *cuts, None])]


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    a = as_tensor(a).reshape(-1) if axis is None else as_tensor(a)
    axis = normalize_axis_index(axis or 0, a.ndim)
    return a[on_axis(axis, np.repeat(np.arange(a.shape[axis]), on_host(repeats)))]


@implements(np.tile)
def tile(A: Tensor, reps: Any) -> Tensor:
    """Put a new axis in front of each one, stretch the new ones, and merge the pairs."""
    counts = np.atleast_1d(reps).tolist()
    counts, sizes = ([1] * (max(len(counts), A.ndim) - len(x)) + [*x] for x in (counts, A.shape))
    pairs = list(zip(counts, sizes, strict=True))
    spread = broadcast_to(A.reshape([n for size in sizes for n in (1, size)]), sum(pairs, ()))
    return spread.reshape([count * size for count, size in pairs])


@implements(np.pad)
def pad(array: Tensor, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Tensor:
    if mode != "constant":
        raise TypeError(f'only mode="constant" is supported, not {mode!r}')
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    values = np.broadcast_to(constant_values, (array.ndim, 2)).tolist()

    def border(axis: int, side: int) -> Array:
        shape = (*array.shape[:axis], widths[axis][side], *array.shape[axis + 1 :])
        return backend.namespace(array.device).full(shape, values[axis][side], array.dtype)

    for axis in range(array.ndim):
        array = concatenate([border(axis, 0), array, border(axis, 1)], axis)
    return array


@implements(np.flip)
def flip(m: Tensor, axis: Axis = None) -> Tensor:
    axes = axes_of(m, axis)
    return m[tuple(slice(None, None, -1) if i in axes else ALL for i in range(m.ndim))]


@implements(np.roll)
def roll(a: Tensor, shift: Any, axis: Axis = None) -> Tensor:
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    for steps, along in np.broadcast(shift, axis):
        along = normalize_axis_index(along, a.ndim)
        edge = -int(steps) % max(a.shape[along], 1)
        head, tail = a[on_axis(along, slice(edge))], a[on_axis(along, slice(edge, None))]
        a = concatenate([tail, head], along)
    return a


def keeping(m: Tensor, kept: np.ndarray) -> Tensor:
    return where(kept, m, tensor(0, dtype=m.dtype, device=m.device))


@implements(np.tril)
def tril(m: Tensor, k: int = 0) -> Tensor:
    return keeping(m, np.tril(np.ones(m.shape[-2:], bool), k))


@implements(np.triu)
def triu(m: Tensor, k: int = 0) -> Tensor:
    return keeping(m, np.triu(np.ones(m.shape[-2:], bool), k))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    arr = as_tensor(arr).reshape(-1) if axis is None else as_tensor(arr)
    if (indices := as_tensor(indices)).ndim != arr.ndim or indices.dtype.kind not in "iu":
        raise ValueError(f"the indices must be integers, with {arr.ndim} axes as the array has")
    index: list[Any] = list(np.indices(arr.shape, sparse=True))
    index[normalize_axis_index(axis or 0, arr.ndim)] = indices
    return arr[tuple(index)]


def index_add(x: Any, index: Any, values: Any) -> Tensor:
    """A new Tensor: x with `values` added at `x[index]`, once for each repeat."""
    x, values = operands(x, values)
    index = index_into(x, index)
    spread: Any = np.broadcast_to(values, x.data[index].shape)
    return x + scatter_add(spread, index, x.shape)


@backend.scatter_add.register
def scatter_add(values: Tensor, index: tuple[Any, ...], shape: tuple[int, ...]) -> Tensor:
    return apply(rules.scatter, values, index=index, shape=shape)


NUMPY[np.transpose] = lambda a, axes=None: a.transpose(axes)
NUMPY[np.swapaxes] = Tensor.swapaxes
NUMPY.update({f: lambda a, *axis, f=f: f(outline(a), *axis) for f in (np.shape, np.ndim, np.size)})
