"""The calculus. Each rule takes arrays, and returns its value and its pullback.

A pullback takes `grad`, the gradient of the loss with respect to the value, and returns
the gradient with respect to each positional input. Keyword arguments get no gradient.
A rule may ignore broadcasting, which the graph undoes.

The rules are plain NumPy and never write in place. So they also run on CuPy arrays, and
on Tensors, which is where gradients of gradients come from. Skip the `@half` marks, which
matter only to 16-bit floats.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..support import half
from ..support.backend import Array, device_of, is_float, scatter_add, to_device, zero_unless
from .graph import Pullback

Result = tuple[Array, Pullback]
Rule = Callable[..., Result]
Shape = tuple[int, ...]


# Arithmetic


@half.exact
def add(x: Array, y: Array) -> Result:
    return x + y, lambda grad: (grad, grad)


@half.exact
def subtract(x: Array, y: Array) -> Result:
    return x - y, lambda grad: (grad, -grad)


@half.exact
def multiply(x: Array, y: Array) -> Result:
    return x * y, lambda grad: (grad * y, grad * x)


def divide(x: Array, y: Array) -> Result:
    out = x / y
    return out, lambda grad: (grad / y, -grad * out / y)


@half.exact
def negative(x: Array) -> Result:
    return -x, lambda grad: (-grad,)


def power(x: Array, *, n: Array) -> Result:
    """xⁿ for a constant n. The slope is n·xⁿ⁻¹, but at n = 0 that could be 0·∞."""
    return x**n, lambda grad: (grad * n * x ** np.where(n == 0, n, n - 1),)


def variable_power(x: Array, y: Array) -> Result:
    """xʸ where y needs a gradient too: xʸ·log x, which tends to 0 at x = 0."""
    out = x**y

    def pullback(grad: Array) -> tuple[Array, Array]:
        dx = y * x ** np.where((x == 0) * (y == 0), y, y - 1)
        dy = out * np.log(np.where(x == 0, 1, x))
        return grad * dx, grad * dy

    return out, pullback


@half.reads_weights
def matmul(x: Array, y: Array) -> Result:
    """out[i, j] = Σₖ x[i, k]·y[k, j], so dx = grad·yᵀ and dy = xᵀ·grad."""

    def pullback(grad: Array) -> tuple[Array, Array]:
        left, right = x, y
        if y.ndim == 1:  # NumPy treats a vector on the right as a column
            right, grad = right[:, None], grad[..., None]
        if x.ndim == 1:  # and one on the left as a row
            left, grad = left[None, :], grad[..., None, :]
        dx = grad @ right.swapaxes(-1, -2)
        dy = left.swapaxes(-1, -2) @ grad
        return dx, dy[..., 0] if y.ndim == 1 else dy

    return x @ y, pullback


# Functions of one element


def exp(x: Array) -> Result:
    out = np.exp(x)
    return out, lambda grad: (grad * out,)


def log(x: Array) -> Result:
    return np.log(x), lambda grad: (grad / x,)


def sqrt(x: Array) -> Result:
    out = np.sqrt(x)
    return out, lambda grad: (grad / (2 * out),)


def sin(x: Array) -> Result:
    return np.sin(x), lambda grad: (grad * np.cos(x),)


def cos(x: Array) -> Result:
    return np.cos(x), lambda grad: (-grad * np.sin(x),)


def tanh(x: Array) -> Result:
    out = np.tanh(x)
    return out, lambda grad: (grad * (1 - out * out),)


def sigmoid(x: Array) -> Result:
    x = x if is_float(x.dtype) else x.astype(np.result_type(x.dtype, np.float16))  # as np.exp does
    small = np.exp(np.where(x < 0, x, -x))  # e^-|x| cannot overflow
    out = np.where(x < 0, small, 1) / (1 + small)
    return out, lambda grad: (grad * out * (1 - out),)


def absolute(x: Array) -> Result:
    return np.abs(x), lambda grad: (np.where(x == 0, 0, grad) * np.sign(x),)


def relu(x: Array) -> Result:
    out = np.maximum(x, 0)
    return out, lambda grad: (zero_unless(out > 0, grad),)


@half.exact
def astype(x: Array, *, dtype: Any) -> Result:
    return x.astype(dtype), lambda grad: (grad,)  # the graph casts the gradient back


@half.exact
def transfer(x: Array, *, device: str) -> Result:
    def move(array: Array, to: str) -> Array:
        return array.to(to) if hasattr(array, "to") else to_device(array, to)  # Tensor or array

    home = device_of(x)
    return move(x, device), lambda grad: (move(grad, home),)


# Choosing: the gradient goes to whatever was chosen, and a tie shares it. The rest get 0
# from `np.where`, since multiplying by 0 would turn an infinite gradient into NaN.


def where(x: Array, y: Array, *, condition: Array) -> Result:
    def pullback(grad: Array) -> tuple[Array, Array]:
        return np.where(condition, grad, 0), np.where(condition, 0, grad)

    return np.where(condition, x, y), pullback


def maximum(x: Array, y: Array) -> Result:
    def pullback(grad: Array) -> tuple[Array, Array]:
        share = np.where(x == y, grad / 2, grad)
        return np.where(x < y, 0, share), np.where(x > y, 0, share)

    return np.maximum(x, y), pullback


# Reductions. They keep each reduced axis at length 1; Tensor drops it on request.


def reduce_sum(x: Array, *, axis: Shape) -> Result:
    shape = x.shape  # a pullback that named x would keep all of x alive
    return x.sum(axis=axis, keepdims=True), lambda grad: (np.broadcast_to(grad, shape),)


def reduce_max(x: Array, *, axis: Shape) -> Result:
    out = x.max(axis=axis, keepdims=True)
    return out, share_among((x == out) | (x != x), axis)  # a NaN always wins


def reduce_min(x: Array, *, axis: Shape) -> Result:
    out = x.min(axis=axis, keepdims=True)
    return out, share_among((x == out) | (x != x), axis)


def share_among(chosen: Array, axis: Shape) -> Pullback:
    def pullback(grad: Array) -> tuple[Array]:
        ties = chosen.sum(axis=axis, keepdims=True).astype(grad.dtype)
        return (np.where(chosen, grad / ties, 0),)

    return pullback


# Moving elements about: the pullback moves each gradient back


@half.exact
def reshape(x: Array, *, shape: Shape) -> Result:
    before = x.shape
    return x.reshape(shape), lambda grad: (grad.reshape(before),)


@half.exact
def transpose(x: Array, *, axes: Shape) -> Result:
    inverse = tuple(axes.index(axis) for axis in range(len(axes)))
    return x.transpose(axes), lambda grad: (grad.transpose(inverse),)


@half.exact
def broadcast_to(x: Array, *, shape: Shape) -> Result:
    return np.broadcast_to(x, shape), lambda grad: (grad,)


@half.exact
def getitem(x: Array, *, index: tuple[Any, ...]) -> Result:
    """Reading x[index] and adding into zeros at [index] are each other's pullback."""
    shape = x.shape
    return x[index], lambda grad: (scatter_add(grad, index, shape),)


def scatter(x: Array, *, index: tuple[Any, ...], shape: Shape) -> Result:
    return scatter_add(x, index, shape), lambda grad: (grad[index],)


@half.exact
def concatenate(*parts: Array, axis: int) -> Result:
    out = np.concatenate(parts, axis=axis)
    before = (slice(None),) * (axis % out.ndim)
    edges = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    places = [(*before, slice(start, stop)) for start, stop in itertools.pairwise(edges)]
    return out, lambda grad: tuple(grad[place] for place in places)
