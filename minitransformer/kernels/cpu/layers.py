"""Row-wise layers: work in place on fresh arrays, and let BLAS do the sums.

A kernel never writes to its inputs, to the incoming gradient or to what its pullback keeps.
"""

from typing import Any

import numpy as np

from ...support import streams
from .common import averager, column_sums, matmul, supported

FEW_ROWS = 64


def linear(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    wanted: tuple[bool, bool] = (True, True),
) -> Any:
    """`wanted` says whether x and the weight need their gradients."""
    if not supported(x, weight, bias):
        return NotImplemented
    shape = x.shape
    x = x.reshape(-1, shape[-1])
    y = product(x, weight)
    if bias is not None:
        y += bias

    def pullback(grad: np.ndarray) -> tuple[Any, ...]:
        dy = grad.reshape(-1, len(weight))
        dx = matmul(dy, weight).reshape(shape) if wanted[0] else None
        dweight = matmul(dy.T, x) if wanted[1] else None
        return dx, dweight, None if bias is None else column_sums(dy)

    return y.reshape(*shape[:-1], len(weight)), pullback


def product(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """x·Wᵀ. With few rows, BLAS is quicker to repack the weight when it is on the left."""
    if 1 < len(x) <= FEW_ROWS and weight.shape[1] >= 8 * len(x):
        return np.ascontiguousarray(matmul(weight, x.T).T)
    return matmul(x, weight.T)


def embedding(weight: np.ndarray, *, ids: np.ndarray, padding_idx: int | None) -> Any:
    if not supported(weight) or not ids.size:
        return NotImplemented

    def pullback(grad: np.ndarray) -> tuple[np.ndarray]:
        dweight, width = np.zeros(weight.shape, grad.dtype), weight.shape[1]
        places = ids.reshape(-1, 1).astype(int) * width + np.arange(width)
        np.add.at(dweight.ravel(), places.ravel(), grad.ravel())  # far faster with one axis
        if padding_idx is not None:
            dweight[padding_idx] = 0
        return (dweight,)

    return weight[ids], pullback


def layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, *, eps: float) -> Any:
    if not supported(x, weight, bias):
        return NotImplemented
    shape, width = x.shape, len(weight)
    x = x.reshape(-1, width)
    n = x - (x @ averager(width, x.dtype))[:, None]
    inverse_sigma = ((np.vecdot(n, n) * (1 / width) + eps) ** -0.5)[:, None]
    n *= inverse_sigma
    y = n * weight
    y += bias

    def pullback(grad: np.ndarray) -> tuple[np.ndarray, ...]:
        dy = grad.reshape(-1, width)
        scratch = dy * n
        dweight = column_sums(scratch)
        shares = weight / width  # mean(dy·w) is dy @ shares
        np.multiply(n, (scratch @ shares)[:, None], out=scratch)
        dx = dy * weight
        dx -= scratch
        dx -= (dy @ shares)[:, None]
        dx *= inverse_sigma
        return dx.reshape(shape), dweight, column_sums(dy)

    return y.reshape(shape), pullback


def masked(x: np.ndarray, keep: np.ndarray, rate: float) -> np.ndarray:
    """Multiplies the bits as integers: as fast as floats, and 0·∞ is then 0."""
    bits = keep.astype(f"i{x.itemsize}")
    bits *= x.view(bits.dtype)
    y = bits.view(x.dtype)
    if rate:
        y *= streams.keep_scale(rate)
    return y


def dropout(x: np.ndarray, *, rate: float, seed: int) -> Any:
    if not supported(x) or not rate:
        return NotImplemented
    keep = streams.keep_mask(seed, rate, x.shape, "cpu")
    return masked(x, keep, rate), lambda grad: (masked(grad, keep, rate),)


def add_dropout(x: np.ndarray, y: np.ndarray, *, rate: float, seed: int) -> Any:
    if not supported(x, y) or x.shape != y.shape:
        return NotImplemented
    if not rate:
        return x + y, lambda grad: (grad, grad)
    out, pullback = dropout(y, rate=rate, seed=seed)
    out += x
    return out, lambda grad: (grad, *pullback(grad))


def activation(x: np.ndarray, *, kind: str, rate: float, seed: int) -> Any:
    if not supported(x) or kind != "relu":
        return NotImplemented
    y = np.maximum(x, np.zeros(x.shape[-1], x.dtype))  # against a scalar, NumPy skips SIMD
    if rate:
        y = masked(y, streams.keep_mask(seed, rate, x.shape, "cpu"), rate)
    # The output is its own mask: it is positive only where ReLU and dropout both passed.
    return y, lambda grad: (masked(grad, y > 0, rate),)
