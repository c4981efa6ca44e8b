"""SGD, Adam and AdamW. The `train` command uses these same classes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..autograd import mistakes
from ..autograd.habits import missing_attribute
from ..autograd.tensor import Tensor, as_array
from ..nn.checks import at_least_zero, expect
from ..support.backend import Array, on_device_of, widen
from ..support.package import is_ours
from ..support.slots import replaceable
from . import guards, rules, saving
from .groups import check_rates, read_groups
from .saving import State

Rate = float | Callable[[int], float]
Params = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer:
    """What all optimizers share: parameters, their rates, clipping, and a state to save.

    A subclass writes `update`, and names in `averages` the arrays that it keeps.
    `params` holds Tensors, or groups such as {"params": [...], "lr": 0.01}. A rate is a
    number or a function of the step. `max_grad_norm` clips the norm of all gradients together.
    """

    averages: tuple[str, ...] = ()  # the names of the arrays kept for each parameter
    checks_gradients = True  # whether a clipped norm that is not finite is an error

    def __init__(
        self,
        params: Params,
        lr: Rate,
        weight_decay: float = 0.0,
        max_grad_norm: float | None = None,
    ) -> None:
        expect(max_grad_norm is None or max_grad_norm > 0, "max_grad_norm must be positive")
        self.lr, self.weight_decay, self.max_grad_norm = lr, weight_decay, max_grad_norm
        self.groups = read_groups(params)  # a tied parameter is here only once
        for settings in ({"lr": lr, "weight_decay": weight_decay}, *self.groups.values()):
            check_rates(settings)
        self.state: dict[Tensor, State] = {}
        self.steps = 0
        self.grad_norm: Array | None = None  # before clipping
        self.stillness: guards.Stillness | None = None

    param_groups = property(lambda self: missing_attribute(self, "param_groups"))  # a hint

    def zero_grad(self) -> None:
        """Forget the gradients. `backward` adds, so without this they would pile up."""
        for parameter in self.groups:
            parameter.grad = None

    def step(self) -> None:
        """Update every parameter that has a gradient. A frozen or unused one has none."""
        live = [parameter for parameter in self.groups if parameter.grad is not None]
        rates = [self.value_of("lr", parameter) for parameter in live]
        decays = [self.value_of("weight_decay", parameter) for parameter in live]
        if not (self.stillness or is_ours(self.update)):
            self.stillness = guards.Stillness(self.groups)
        for parameter in live:
            parameter.data = as_array(parameter.data)  # a scalar may have been assigned to it
        if live:
            self.update_all(live, rates, decays, self.clip_scale(live))
        self.steps += 1
        for parameter in live:
            parameter.mark_written()
        if self.stillness:
            self.stillness.after_step(live, rates)

    @replaceable
    def update_all(
        self, live: list[Tensor], rates: list[float], decays: list[float], scale: Array
    ) -> None:
        for x, lr, decay in zip(live, rates, decays, strict=True):
            grad = x.grad if self.max_grad_norm is None else x.grad * scale
            returned = self.update(x.data, grad, self.advance(x), lr, decay)
            if hasattr(returned, "shape") and returned is not x.data:
                raise mistakes.not_in_place("update returned another array than the weight")

    def update(self, weight: Array, grad: Array, state: State, lr: float, decay: float) -> Any:
        """Change one parameter's array in place. `state` has its "step", and its averages."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def value_of(self, name: str, parameter: Tensor) -> float:
        """The rate or the decay for the coming step: its group's, or else the optimizer's."""
        value = self.groups[parameter].get(name, getattr(self, name))
        return at_least_zero(name, value(self.steps + 1) if callable(value) else value)

    def clip_scale(self, live: list[Tensor]) -> Array:
        """The factor, at most 1, that brings the gradients' joint norm down to the limit."""
        if self.max_grad_norm is None:
            return 1.0
        self.grad_norm = norm = np.sqrt(rules.squared_norm(*(x.grad for x in live)))
        if self.checks_gradients and not np.isfinite(norm):
            raise guards.not_finite(list(self.groups))
        return np.minimum(self.max_grad_norm / (norm + 1e-6), 1.0)

    def advance(self, parameter: Tensor) -> State:
        """Count one more update of this parameter, and return its averages, which start at 0."""
        state = self.state.setdefault(parameter, {"step": 0})
        state["step"] += 1
        for name in self.averages:
            # In float32 at least: a squared gradient would underflow in 16 bits.
            average = state[name] if name in state else widen(np.zeros_like(parameter.data))
            state[name] = on_device_of(parameter.data, average)
        return state

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the state. Keys such as "0.mean" count parameters in the order given."""
        return {key: x.copy() for key, x in saving.flat_state(self).items()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load all of the state, or none."""
        self.steps, self.state = saving.parse_state(state, self)


class SGD(Optimizer):
    """Stochastic gradient descent. As in PyTorch, weight decay is added to the gradient."""

    def __init__(
        self,
        params: Params,
        lr: Rate,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, weight_decay, max_grad_norm)
        at_least_zero("momentum", momentum)
        self.momentum, self.averages = momentum, ("velocity",) if momentum else ()

    def update(self, weight: Array, grad: Array, state: State, lr: float, decay: float) -> None:
        grad = grad + decay * weight if decay else grad
        rules.sgd(weight, grad, state.get("velocity"), lr=lr, momentum=self.momentum)


class Adam(Optimizer):
    """Moves each weight by about `lr`, in the direction that its gradient has lately had."""

    averages = ("mean", "square")

    def __init__(
        self,
        params: Params,
        lr: Rate,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-9,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, 0.0, max_grad_norm)
        fit = np.shape(betas) == (2,) and all(0 <= beta < 1 for beta in betas)
        expect(fit, f"betas must be two numbers in [0, 1), not {betas}")
        self.betas, self.eps = betas, at_least_zero("eps", eps)

    def update(self, weight: Array, grad: Array, state: State, lr: float, decay: float) -> None:
        if decay:  # which makes it AdamW
            weight *= 1 - lr * decay
        options: Any = {"lr": lr, "betas": self.betas, "eps": self.eps, "step": state["step"]}
        rules.adam(weight, grad, state["mean"], state["square"], scale=1.0, **options)


class AdamW(Adam):
    """Adam that also shrinks each weight, apart from its gradient (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: Rate,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(params, lr, betas, eps, max_grad_norm=max_grad_norm)
        self.weight_decay = weight_decay
        check_rates({"weight_decay": weight_decay})
