"""The updates themselves. They take arrays, and change the weights and averages in place."""

import math

import numpy as np

from ..support.backend import Array, widen
from ..support.slots import replaceable


def sgd(weight: Array, grad: Array, velocity: Array | None, *, lr: float, momentum: float) -> None:
    """Step against the gradient or, with momentum, against a fading sum of past gradients."""
    if velocity is not None:
        velocity *= momentum
        velocity += grad
    weight -= lr * (grad if velocity is None else velocity)


def adam(
    weight: Array,
    grad: Array,
    mean: Array,
    square: Array,
    *,
    scale: Array,
    lr: float,
    betas: tuple[float, float],
    eps: float,
    step: int,
) -> None:
    """One update, in place (Kingma and Ba, 2015)."""
    beta1, beta2 = betas
    grad = grad.astype(mean.dtype, copy=False) * scale
    mean += (1 - beta1) * (grad - mean)
    square += (1 - beta2) * (grad * grad - square)
    # Both averages start at 0, so early on they are too small by a factor of 1 − βᵗ.
    root = np.sqrt(square) / math.sqrt(1 - beta2**step)
    weight -= lr / (1 - beta1**step) * mean / (root + eps)


@replaceable
def squared_norm(*grads: Array) -> Array:
    return sum((x * x).sum() for x in map(widen, grads))
