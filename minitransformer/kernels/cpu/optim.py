"""Adam on slices that fit the cache, so that each array crosses the memory bus once."""

import math
from typing import Any

import numpy as np

from .common import supported

SLICE = 1 << 16


def adam(
    weight: np.ndarray,
    grad: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    *,
    scale: Any,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    step: int,
) -> Any:
    arrays = weight, grad, mean, square
    if not supported(*arrays) or not all(x.flags.c_contiguous for x in arrays):
        return NotImplemented
    beta1, beta2 = betas
    scale, correction = float(scale), math.sqrt(1 - beta2**step)
    buffer = np.empty(min(SLICE, weight.size), weight.dtype)
    for start in range(0, weight.size, SLICE):
        w, g, m, v = (x.reshape(-1)[start : start + SLICE] for x in arrays)
        scratch = buffer[: len(w)]
        m *= beta1
        m += np.multiply(g, (1 - beta1) * scale, out=scratch)
        v *= beta2
        v += np.square(np.multiply(g, math.sqrt(1 - beta2) * scale, out=scratch), out=scratch)
        np.sqrt(v, out=scratch)
        scratch += eps * correction
        np.divide(m, scratch, out=scratch)
        scratch *= lr * correction / (1 - beta1**step)
        w -= scratch
    return None


def sum_of_squares(x: np.ndarray) -> Any:
    return np.vdot(x, x) if supported(x) else NotImplemented
