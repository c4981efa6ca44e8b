"""Functions that work along an axis."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...support import backend
from ...support.backend import Array, narrow, widen
from ..dispatch import NUMPY, implements
from ..rules import Result
from ..tensor import Axis, Tensor, apply, axes_of, raw
from .shapes import as_tensor, concatenate, moveaxis, on_host, take_along_axis


@implements(np.sum)
def total(
    a: Any, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tensor:
    return as_tensor(a, dtype, out).sum(axis, keepdims)


@implements(np.mean)
def mean(
    a: Any, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tensor:
    return as_tensor(a, dtype, out).mean(axis, keepdims)


@implements(np.max, np.amax)
def amax(a: Any, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Tensor:
    return as_tensor(a, out=out).max(axis, keepdims)


@implements(np.min, np.amin)
def amin(a: Any, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Tensor:
    return as_tensor(a, out=out).min(axis, keepdims)


@implements(np.var)
def var(
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: int = 0,
    keepdims: bool = False,
) -> Tensor:
    return as_tensor(a, dtype, out).var(axis, keepdims, ddof)


@implements(np.std)
def std(a: Any, axis: Axis = None, dtype: Any = None, *args: Any, **kwargs: Any) -> Tensor:
    a = as_tensor(a, dtype)
    return narrow(root(var(widen(a), axis, None, *args, **kwargs)), a)


def root(x: Tensor, n: float = 2) -> Tensor:
    return apply(nth_root, x, n=n)


def nth_root(x: Array, *, n: float) -> Result:
    """ⁿ√x, with a gradient of 0 at 0, where the true slope is infinite. So ‖x‖² has the right one.

    That choice has no derivative of its own, so a second derivative there is NaN, and not 0.
    """
    safe = np.where(x == 0, 1, x)
    out = np.sqrt(safe) if n == 2 else safe ** (1 / n)

    def pullback(grad: Array) -> tuple[Array]:
        chosen = apply(no_derivative_at_zero, x) if isinstance(x, Tensor) else 0
        return (np.where(x == 0, chosen, grad * out / (n * safe)),)

    return np.where(x == 0, 0 if n > 0 else math.inf, out), pullback


def no_derivative_at_zero(x: Array) -> tuple[Array, Any]:
    return np.zeros_like(x), lambda grad: (np.where(x == 0, math.nan, np.zeros_like(grad)),)


@implements(np.prod)
def prod(
    a: Any, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Tensor:
    """Multiplies half by half. The usual gradient, product / x, would fail at a zero."""
    a = as_tensor(a, dtype, out)
    axes = axes_of(a, axis)
    kept = [n for i, n in enumerate(a.shape) if i not in axes]
    # The sum of nothing has the dtype that NumPy gives a product too.
    x = widen(a) if backend.is_float(a.dtype) else a.astype(np.zeros(0, a.dtype).sum().dtype)
    x = moveaxis(x, axes, range(len(axes))).reshape(math.prod(a.shape[i] for i in axes), *kept)
    while len(x) > 1:
        half = len(x) // 2
        x = concatenate([x[:half] * x[half : 2 * half], x[2 * half :]])
    x = narrow(x[0] if len(x) else x.sum(0) + 1, a)
    return x.reshape([1 if i in axes else n for i, n in enumerate(a.shape)]) if keepdims else x


def running_sum(x: Array, *, axis: int) -> Result:
    """xᵢ is in every sum from i on. As a product with a triangle of ones, this would take n²."""
    backward = (*[slice(None)] * axis, slice(None, None, -1))

    def pullback(grad: Array) -> tuple[Array]:
        return (np.cumsum(grad[backward], axis=axis)[backward],)

    return np.cumsum(x, axis=axis), pullback


def along(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """An axis of None stands for the flattened array."""
    a = a.reshape(-1) if axis is None or not a.ndim else a
    return a, normalize_axis_index(axis or 0, a.ndim)


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Tensor:
    a, axis = along(as_tensor(a, dtype, out), axis)
    return apply(running_sum, a, axis=axis)


@implements(np.argsort)
def argsort(a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    """Always stable, so that ties fall the same way on every device."""
    if not isinstance(kind, str | None):
        raise TypeError("the second argument is NumPy's `kind`; to sort downward, use np.flip")
    a, axis = along(a, axis)
    return Tensor(np.argsort(widen(raw(a)), axis=axis, kind="stable"))


@implements(np.sort)
def sort(a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    a, axis = along(a, axis)
    return take_along_axis(a, argsort(a, axis, kind), axis)


def with_no_gradient(name: str) -> Callable[..., Tensor]:
    def reduction(a: Any, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Tensor:
        return Tensor(getattr(raw(as_tensor(a, out=out)), name)(axis=axis, keepdims=keepdims))

    reduction.__name__ = name
    return reduction


for name in ("argmax", "argmin", "any", "all"):
    implements(getattr(np, name))(with_no_gradient(name))


def compare_on_host(function: Callable[..., Any], a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    return function(on_host(a), on_host(b), *args, **kwargs)


NUMPY.update({f: functools.partial(compare_on_host, f) for f in (np.allclose, np.array_equal)})
