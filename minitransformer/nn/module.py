"""Parameters, and the Module that finds them among its attributes."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from ..autograd.tensor import Tensor, no_grad, raw, tensor
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError


class Parameter(Tensor):
    """A Tensor that a Module trains and saves."""

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(tensor(data, device=backend.device_of(data)).data, requires_grad)

    def replace(self, data: Array) -> None:
        """Hold another array, perhaps of another dtype or device, and start a new history."""
        self.mark_written()
        trained, self.data, self.node = self.requires_grad, data, None
        self.requires_grad = trained


class Module:
    """A function with parameters. Subclasses set attributes and define `forward`."""

    training = True
    forward_hooks: tuple[Callable[..., Any], ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        out = self.forward(*args, **kwargs)
        for hook in self.forward_hooks:
            out = out if (changed := hook(self, args, out)) is None else changed
        return out

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def reset_parameters(self) -> None:
        """Draw new initial values for this module's own parameters, if they are random."""

    def members(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Every Parameter and Module below this one, under PyTorch's dotted names."""
        for name, value in vars(self).items():
            yield from walk(prefix + name, value)

    def modules(self) -> list["Module"]:
        return [self, *(value for _, value in self.members() if isinstance(value, Module))]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once. A tied one goes by its first name."""
        names: dict[Parameter, str] = {}
        for name, value in self.members():
            if isinstance(value, Parameter):
                names.setdefault(value, name)
        return [(name, parameter) for parameter, name in names.items()]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: str) -> Self:
        for parameter in self.parameters():
            parameter.replace(backend.to_device(parameter.data, device))
        return self

    def astype(self, dtype: Any) -> Self:
        if not backend.is_float(np.dtype(dtype)):
            raise InputError(f"parameters must be floats, not {np.dtype(dtype)}")
        for parameter in self.parameters():
            parameter.replace(parameter.data.astype(dtype))
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the weights. As in PyTorch, a tied one appears under each of its names."""
        return {name: x.numpy().copy() for name, x in self.members() if isinstance(x, Parameter)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load all the weights, or none. A tied one needs only one of its names."""
        own = {name: x for name, x in self.members() if isinstance(x, Parameter)}
        if unknown := [name for name in state if name not in own]:
            raise InputError(f"the state dict has unexpected keys: {', '.join(unknown)}")
        loaded: dict[Parameter, np.ndarray] = {}
        for name, value in state.items():
            parameter, array = own[name], backend.to_numpy(raw(value))
            if array.shape != parameter.shape:
                raise InputError(f"{name} must have shape {parameter.shape}, not {array.shape}")
            if not np.array_equal(loaded.setdefault(parameter, array), array, equal_nan=True):
                raise InputError(f"{name} is tied to another weight, but their values differ")
        if missing := [name for name, x in own.items() if x not in loaded]:
            raise InputError(f"the state dict lacks keys: {', '.join(missing)}")
        for parameter, array in loaded.items():
            # A new array: an older graph that is not refused still has the values it saw.
            parameter.data = backend.on_device_of(
                parameter, array.astype(parameter.dtype, order="C")
            )
            parameter.mark_written()


def walk(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Parameter | Module):
        yield name, value
    if isinstance(value, Module):
        yield from value.members(name + ".")
    elif isinstance(value, list | tuple | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(f"{name}.{key}", item)


@contextlib.contextmanager
def evaluating(modules: list[Module]) -> Iterator[None]:
    """No dropout and no graph for a while. Each module then gets its own mode back."""
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        with no_grad():
            yield
    finally:
        for module in training:
            module.training = True
