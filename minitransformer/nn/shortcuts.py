"""Two savings around `rules.linear`. Neither changes a result.

The logits are by far the largest array of a step, and `rules.linear_kl` can do without them.
So inside `postponing(generator)`, the product with its weight waits. If the loss is the first to
ask for it, the two run as one rule. If anything else is, it is computed then, as usual. That is
how a model's loss can skip its logits, and yet run the model's own `forward`.

And where the input is data, or the weight is frozen, a kernel is told to leave out its gradient.
"""

import contextvars
from typing import Any

from ..autograd.tensor import Tensor, apply, paused
from ..support.modes import Mode, temporarily
from . import rules

postponed_weight: contextvars.ContextVar[Any] = contextvars.ContextVar("postponed", default=None)
wanted_gradients = contextvars.ContextVar("wanted", default=(True, True))  # of x, and the weight


def postponing(generator: Any) -> Mode:
    return temporarily(postponed_weight, getattr(generator, "weight", None))


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None and weight is postponed_weight.get():
        return Postponed(x, weight)
    if paused.get() >= 0 or (x.node and weight.node) or x.dtype.itemsize < 4:
        return apply(rules.linear, x, weight, bias)
    with temporarily(wanted_gradients, (x.requires_grad, weight.requires_grad)):
        return apply(rules.linear, x, weight, bias)


class Postponed(Tensor):
    """x·Wᵀ, computed when it is first looked at."""

    def __init__(self, x: Tensor, weight: Tensor) -> None:
        self.factors, self.modes = (x, weight), contextvars.copy_context()

    def __getattr__(self, name: str) -> Any:
        if name not in ("data", "node", "level"):
            return super().__getattr__(name)
        product = self.modes.run(apply, rules.linear, *self.factors, None)
        vars(self).clear()
        vars(self).update(vars(product))
        object.__setattr__(self, "__class__", Tensor)
        return getattr(self, name)


def last_position(logits: Tensor) -> Tensor:
    """`logits[:, -1]`. If they are still waiting, the other positions are never computed."""
    if isinstance(logits, Postponed):
        return apply(rules.linear, logits.factors[0][:, -1], logits.factors[1], None)
    return logits[:, -1]
