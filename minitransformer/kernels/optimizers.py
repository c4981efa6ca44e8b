"""Adam for all parameters at once, so that a kernel can share out the work."""

from dataclasses import dataclass
from typing import Any

from ..autograd.tensor import Tensor
from ..optim import Adam, rules
from ..support.backend import Array
from ..support.slots import replaceable


@dataclass
class Update:
    """What one parameter's update needs, besides its weights."""

    grad: Array
    mean: Array
    square: Array
    step: int
    lr: float
    weight_decay: float


@replaceable
def adam_for_each(*weights: Array, updates: list[Update], **shared: Any) -> None:
    """Adam for each parameter. AdamW's decay comes first."""
    for weight, u in zip(weights, updates, strict=True):
        if u.weight_decay:
            weight *= 1 - u.lr * u.weight_decay
        rules.adam(weight, u.grad, u.mean, u.square, lr=u.lr, step=u.step, **shared)


def adam_together(
    optimizer: Any, live: list[Tensor], rates: list[float], decays: list[float], scale: Array
) -> Any:
    if getattr(optimizer.update, "__func__", None) is not Adam.update:
        return NotImplemented
    states = map(optimizer.advance, live)
    updates = [
        Update(x.grad, state["mean"], state["square"], state["step"], lr, decay)
        for x, state, lr, decay in zip(live, states, rates, decays, strict=True)
    ]
    shared = {"scale": scale, "betas": optimizer.betas, "eps": optimizer.eps}
    return adam_for_each(*(x.data for x in live), updates=updates, **shared)
