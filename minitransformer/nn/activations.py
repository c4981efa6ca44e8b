"""The rules of the smooth activations that later models use in place of ReLU."""

import functools
import math

import numpy as np

from ..autograd import rules
from ..autograd.rules import Result
from ..support.backend import Array


def gelu_tanh(x: Array) -> Result:
    """y = ½x(1 + t), where t = tanh(u) and u = √(2/π)·(x + 0.044715x³). Use the product rule."""
    c, a = math.sqrt(2 / math.pi), 0.044715
    t = np.tanh(c * (x + a * x * x * x))

    def pullback(grad: Array) -> tuple[Array]:
        dt_dx = (1 - t * t) * c * (1 + 3 * a * x * x)
        return (grad * 0.5 * (1 + t + x * dt_dx),)

    return 0.5 * x * (1 + t), pullback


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
