"""Adam and the Noam schedule (section 5.3 of the paper)."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .autograd.tensor import Tensor
from .backend import Array, beside
from .kernels import replaceable
from .nn.checks import expect

__all__ = ["Adam", "noam_rate"]

Rate = float | Callable[[int], float]

BETAS, EPS = (0.9, 0.98), 1e-9


def noam_rate(step: int, d_model: int, factor: float = 1.0, warmup: int = 4000) -> float:
    """Rises in a line for `warmup` steps, then falls as 1/√step. Steps count from 1."""
    expect(step >= 1 and warmup >= 1, f"step ({step}) and warmup ({warmup}) count from 1")
    return float(factor * d_model**-0.5 * min(step**-0.5, step * warmup**-1.5))


@dataclass
class Moments:
    """Running averages of one parameter's gradient and of its square."""

    mean: Array
    square: Array
    steps: int = 0


class Adam:
    """Moves each weight by about `lr`, in the direction that its gradient has lately had.

    `params` holds Tensors, or groups such as {"params": [...], "lr": 0.01}. A rate is a
    number or a function of the step. `max_grad_norm` clips the norm of all gradients together.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[dict[str, Any]],
        lr: Rate,
        betas: tuple[float, float] = BETAS,
        eps: float = EPS,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        expect(not isinstance(params, Tensor), "Adam needs a list of Tensors, not one Tensor")
        expect(all(0 <= beta < 1 for beta in betas), f"betas must be in [0, 1), not {betas}")
        expect(max_grad_norm is None or max_grad_norm > 0, "max_grad_norm must be positive")
        self.lr, self.betas, self.eps, self.max_grad_norm = lr, betas, eps, max_grad_norm
        self.rates: dict[Tensor, Rate | None] = {}  # a tied parameter is here only once
        for item in params:
            group: dict[str, Any] = item if isinstance(item, dict) else {"params": [item]}
            expect(group.keys() - {"lr"} == {"params"}, "a group holds 'params', and perhaps 'lr'")
            members = group["params"]
            for parameter in [members] if isinstance(members, Tensor) else members:
                expect(isinstance(parameter, Tensor), f"Adam trains Tensors, not {type(parameter)}")
                expect(not (parameter.node and parameter.node.parents), "Adam trains only leaves")
                rate = self.rates.setdefault(parameter, group.get("lr"))
                expect(rate == group.get("lr"), "a parameter is in two groups with different rates")
        expect(self.rates, "Adam got no parameters")
        self.moments: dict[Tensor, Moments] = {}
        self.steps = 0

    def zero_grad(self) -> None:
        """Forget the gradients. `backward` adds, so without this they would pile up."""
        for parameter in self.rates:
            parameter.grad = None

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        self.steps += 1
        live = [parameter for parameter in self.rates if parameter.grad is not None]
        scale = clip_scale([x.grad for x in live], self.max_grad_norm) if live else 1.0
        for parameter in live:
            rate = self.lr if (own := self.rates[parameter]) is None else own
            lr = float(rate(self.steps) if callable(rate) else rate)
            expect(lr >= 0, f"the learning rate must not be negative, but is {lr}")
            if parameter not in self.moments:
                # A squared gradient would underflow in 16 bits.
                zeros = np.zeros_like(parameter.data, np.promote_types(parameter.dtype, np.float32))
                self.moments[parameter] = Moments(zeros, zeros.copy())
            m = self.moments[parameter]
            m.steps += 1
            m.mean, m.square = beside(parameter, m.mean), beside(parameter, m.square)
            arrays = parameter.data, parameter.grad, m.mean, m.square
            adam(*arrays, scale=scale, lr=lr, betas=self.betas, eps=self.eps, step=m.steps)
            parameter.mark_written()


def clip_scale(grads: list[Array], max_norm: float | None) -> Array:
    """The factor, at most 1, that brings the gradients' joint norm down to `max_norm`."""
    if max_norm is None:
        return 1.0
    return np.minimum(max_norm / (np.sqrt(sum(map(sum_of_squares, grads))) + 1e-6), 1.0)


@replaceable
def sum_of_squares(x: Array) -> Array:
    return (x * x).sum()


@replaceable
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
