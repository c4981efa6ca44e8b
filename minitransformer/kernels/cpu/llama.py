"""Llama's layers, in few passes and mostly in place."""

import functools
from typing import Any

import numpy as np

from .common import column_sums, supported


def rms_norm(x: np.ndarray, weight: np.ndarray, *, eps: float) -> Any:
    if not supported(x, weight):
        return NotImplemented
    shape, width = x.shape, len(weight)
    x = x.reshape(-1, width)
    inverse_r = ((np.vecdot(x, x) * (1 / width) + eps) ** -0.5)[:, None]
    n = x * inverse_r

    def pullback(grad: np.ndarray) -> tuple[np.ndarray, ...]:
        dy = grad.reshape(-1, width)
        scratch = dy * n
        dweight = column_sums(scratch)
        np.multiply(n, (scratch @ (weight / width))[:, None], out=scratch)
        dx = dy * weight
        dx -= scratch
        dx *= inverse_r
        return dx.reshape(shape), dweight

    return (n * weight).reshape(shape), pullback


def gated(x: np.ndarray, *, kind: str) -> Any:
    """SwiGLU. With s = sigmoid(a) and y = a·s·b, the slope in a is s·(b − y) + y."""
    if not supported(x) or kind != "silu":
        return NotImplemented
    half = x.shape[-1] // 2
    a, b = x[..., :half], x[..., half:]
    with np.errstate(over="ignore"):  # dividing by infinity gives the right 0
        inverse_s = np.negative(a)
        np.exp(inverse_s, out=inverse_s)
    inverse_s += 1
    gate = a / inverse_s
    y = gate * b

    def pullback(grad: np.ndarray) -> tuple[np.ndarray]:
        dx, slope = np.empty(x.shape, x.dtype), b - y
        slope /= inverse_s
        slope += y
        np.multiply(grad, slope, out=dx[..., :half])
        np.multiply(grad, gate, out=dx[..., half:])
        return (dx,)

    return y, pullback


def rotate(x: np.ndarray, *, cos: np.ndarray, sin: np.ndarray, d_k: int) -> Any:
    if not supported(x):
        return NotImplemented

    def turned(x: np.ndarray, combine: Any) -> np.ndarray:
        halves = x.reshape(-1, d_k // 2)
        partners = halves.take(swapped(len(halves)), axis=0).reshape(x.shape)
        partners *= sin
        return combine(x * cos, partners, out=partners)

    return turned(x, np.add), lambda grad: (turned(grad, np.subtract),)


@functools.lru_cache(maxsize=8)
def swapped(count: int) -> np.ndarray:
    """1, 0, 3, 2, …: `take` moves whole rows, where a reversed view is copied in short runs."""
    return np.arange(count) ^ 1
