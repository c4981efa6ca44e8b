"""How a model's loss skips its logits, and yet runs the model's own `forward`.

The logits are by far the largest array of a step, and `rules.linear_kl` can do without them.
So inside `postponing(weight)`, the product with that weight waits. If the loss is the first to
ask for it, the two run as one rule. If anything else is, it is computed then, as usual.
"""

import contextlib
import contextvars
from typing import Any

from ..autograd.tensor import Tensor, apply
from ..support.modes import temporarily
from . import rules

postponed_weight: contextvars.ContextVar[Any] = contextvars.ContextVar("postponed", default=None)


def postponing(generator: Any) -> contextlib.AbstractContextManager[None]:
    return temporarily(postponed_weight, getattr(generator, "weight", None))


class Postponed(Tensor):
    """x·Wᵀ, computed when it is first looked at."""

    def __init__(self, x: Tensor, weight: Tensor) -> None:
        self.factors, self.modes = (x, weight), contextvars.copy_context()

    def __getattr__(self, name: str) -> Any:
        if name in ("data", "node", "level"):
            product = self.modes.run(apply, rules.linear, *self.factors, None)
            vars(self).clear()
            vars(self).update(vars(product))
            object.__setattr__(self, "__class__", Tensor)
            return getattr(self, name)
        return getattr(Tensor(0.0), name)  # raises
