"""Adam on slices that fit the cache, so that each array crosses the memory bus once."""

import math
from typing import Any

import numpy as np

from ...support import workers
from ..optimizers import Update
from .common import supported

SLICE = 1 << 16


def adam_for_each(*weights: np.ndarray, updates: list[Update], **shared: Any) -> Any:
    large: list[Any] = []
    small: list[Any] = []
    for weight, u in zip(weights, updates, strict=True):
        written = weight, u.mean, u.square
        if not supported(*written, u.grad) or not all(x.flags.c_contiguous for x in written):
            return NotImplemented
        flat = [x.reshape(-1) for x in (*written, u.grad)]
        for start in range(0, weight.size, SLICE):
            piece = (u, *(x[start : start + SLICE] for x in flat))
            (large if weight.size >= SLICE // 2 else small).append(piece)

    def update(pieces: list[Any]) -> None:
        for piece in pieces:
            adam(*piece, **shared)

    # Small arrays stay in one thread: several would only pass the GIL back and forth.
    pool = workers.current()
    shares = 4 * max(pool.cores, 1)
    pool.share(update, [small, *(large[i::shares] for i in range(shares))])
    return None


def adam(
    u: Update, w: Any, m: Any, v: Any, g: Any, *, scale: Any, betas: tuple[float, float], eps: float
) -> None:
    beta1, beta2 = betas
    scale, correction = float(scale), math.sqrt(1 - beta2**u.step)
    scratch = g * ((1 - beta1) * scale)
    m *= beta1
    m += scratch
    v *= beta2
    v += np.square(np.multiply(g, math.sqrt(1 - beta2) * scale, out=scratch), out=scratch)
    np.sqrt(v, out=scratch)
    scratch += eps * correction
    np.divide(m, scratch, out=scratch)
    scratch *= u.lr * correction / (1 - beta1**u.step)
    if u.weight_decay:
        w *= 1 - u.lr * u.weight_decay
    w -= scratch


def squared_norm(*grads: np.ndarray) -> Any:
    return sum(np.vdot(x, x) for x in grads) if supported(*grads) else NotImplemented
