"""Rules that the 2017 model does not need. Each is derived as those in rules.py are."""

import functools
import math

import numpy as np

from ..autograd import rules
from ..autograd.rules import Result
from ..support.backend import Array, device_of, namespace
from ..support.slots import replaceable


def gelu(x: Array) -> Result:
    """y = x·Φ(x), where Φ is the normal distribution's CDF. So dy/dx = Φ + x·density."""
    cdf = normal_cdf(x)
    return x * cdf, lambda grad: (grad * (cdf + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)),)


def normal_cdf(x: Array) -> Array:
    """NumPy has no erf. But the tail past |x|, times exp(x²/2), is nearly a polynomial."""
    size = np.where(x < 0, -x, x)
    t, total = 4 / (4 + size), 0.0
    for coefficient in tail_polynomial(10 if x.dtype.itemsize <= 4 else 22):
        total = total * (2 * t - 1) + coefficient
    tail = total * t * np.exp(-size * size / 2)
    return np.where(x < 0, tail, 1 - tail)


@functools.cache
def tail_polynomial(degree: int) -> list[float]:
    """Highest power first, in 2t − 1. It is fitted to `math.erfc`, out to where that underflows."""

    def scaled_tail(u: float) -> float:
        size = 8 / (u + 1) - 4
        return math.erfc(size / math.sqrt(2)) * math.exp(size * size / 2) / (u + 1)

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled_tail), degree, [-0.75, 1])
    return fit.convert([-1, 1], np.polynomial.Polynomial).coef[::-1].tolist()


def silu(x: Array) -> Result:
    """y = x·s, where s = sigmoid(x). As s′ = s(1 − s), dy/dx = s + y(1 − s)."""
    s, _ = rules.sigmoid(x)
    y = x * s
    return y, lambda grad: (grad * (s + y * (1 - s)),)


@replaceable
def cross_entropy(
    logits: Array, *, ids: Array, weights: Array, smoothing: float, summed: bool
) -> Result:
    """Each row's −Σ t·log p, times its weight. t is 1 − ε at the row's id, plus ε / V everywhere.

    As Σ t = 1, dlogits = p − t. A row of weight 0 counts for nothing, even if it is not finite.
    """
    size, rows = logits.shape[1], namespace(device_of(ids)).arange(len(ids))
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    losses = (smoothing - 1) * log_p[rows, ids]
    losses = losses - smoothing * log_p.mean(axis=1) if smoothing else losses

    def pullback(grad: Array) -> tuple[Array]:
        p = np.exp(log_p) - smoothing / size
        is_right = ids[:, None] == namespace(device_of(ids)).arange(size)
        p_minus_t = np.where(is_right, p - (1 - smoothing), p)
        return (np.where(weights[:, None] > 0, p_minus_t, 0) * (grad * weights)[:, None],)

    losses = np.where(weights > 0, losses, 0) * weights
    return losses.sum() if summed else losses, pullback


@replaceable
def rms_norm(x: Array, weight: Array, *, eps: float) -> Result:
    """y = n·w, where n = x / r and r = √(mean(x²) + ε): LayerNorm with no mean and no bias.

    x reaches n directly and through r. With dn = dy·w, dx = (dn − n·mean(dn·n)) / r.
    """
    r = np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)
    n = x / r

    def pullback(grad: Array) -> tuple[Array, ...]:
        dn = grad * weight
        return (dn - n * (dn * n).mean(axis=-1, keepdims=True)) / r, grad * n

    return n * weight, pullback
