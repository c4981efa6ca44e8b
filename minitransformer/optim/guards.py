"""What stops a run that would train nothing, or would train on a gradient that is not finite."""

import zlib
from collections.abc import Iterable

import numpy as np

from ..autograd import mistakes
from ..autograd.tensor import Tensor
from ..support.errors import Diverged

PATIENCE = 100  # steps. An optimizer may gather gradients for a while before it moves


class Stillness:
    """Watches a program's own `update` until it has moved a weight."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights, self.steps = list(weights), 0  # those that should have moved one
        self.start = digests(self.weights)
        self.has_moved = False

    def after_step(self, live: list[Tensor], rates: list[float]) -> None:
        if self.has_moved or digests(self.weights) != self.start:
            self.has_moved = True
            return
        self.steps += any(lr > 0 and np.any(x.grad) for x, lr in zip(live, rates, strict=True))
        if self.steps >= PATIENCE:
            self.refuse_if_still()

    def refuse_if_still(self) -> None:
        if self.steps and not self.has_moved:
            raise mistakes.not_in_place(f"no weight has moved in {self.steps} step(s)")


def digests(weights: list[Tensor]) -> list[int]:
    return [zlib.crc32(x.numpy().tobytes()) for x in weights]


def not_finite(parameters: list[Tensor]) -> Diverged:
    culprits = (
        f"the gradient of {getattr(x, 'name', '') or 'a Tensor'} (parameter {i}, shape {x.shape})"
        for i, x in enumerate(parameters)
        if x.grad is not None and not np.isfinite(x.grad).all()
    )
    return Diverged(
        f"{next(culprits, 'the norm of the gradients')} is not finite, so no weight was changed; "
        "explain.find_nan() finds the op"
    )
