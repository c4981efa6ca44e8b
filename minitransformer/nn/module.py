"""Parameters, and the Module that finds them among its attributes."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ..autograd.tensor import Tensor, no_grad, tensor
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError
from .module_extras import Extras


class Parameter(Tensor):
    """A Tensor that a Module trains and saves."""

    is_parameter = True
    last_named = ""  # for messages: what `named_parameters` last called it

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(tensor(data, device=backend.device_of(data)).data, requires_grad)

    def replace(self, data: Array) -> None:
        """Hold another array, perhaps of another dtype or device, and start a new history."""
        self.mark_written()
        trained, self.data, self.node = self.requires_grad, data, None
        self.requires_grad = trained


class Module(Extras):
    """A function with parameters. Subclasses set attributes and define `forward`.

    Saving and loading, buffers, hooks and printing are in module_extras.py.
    """

    training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        out = self.forward(*args, **kwargs)
        return self._run_hooks(args, out) if self.forward_hooks else out

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def reset_parameters(self) -> None:
        """Draw new initial values for this module's own parameters, if they are random."""

    def members(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Every Parameter and Module below this one, under PyTorch's dotted names."""
        return walk(prefix, self, above=())

    def named_modules(self) -> list[tuple[str, "Module"]]:
        return [("", self), *first_names(self.members(), Module)]

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once. A tied one goes by its first name."""
        named = first_names(self.members(), Parameter)
        for name, parameter in named:
            parameter.last_named = name
        return named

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
        return self._convert(lambda x: backend.to_device(x, device))

    def astype(self, dtype: Any) -> Self:
        if not backend.is_float(np.dtype(dtype)):
            raise InputError(f"parameters must be floats, not {np.dtype(dtype)}")
        return self._convert(lambda x: x.astype(dtype) if backend.is_float(x.dtype) else x)


def walk(prefix: str, holder: Any, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    """`above` is the way here, so that modules that refer to each other lead nowhere twice."""
    items = vars(holder) if isinstance(holder, Module) else holder
    above = (*above, id(holder))
    for key, item in items.items() if isinstance(items, dict) else enumerate(items):
        if id(item) in above or key == "forward_hooks":
            continue
        if isinstance(item, Parameter | Module):
            yield f"{prefix}{key}", item
        if isinstance(item, Module | list | tuple | dict):
            yield from walk(f"{prefix}{key}.", item, above)


def first_names(members: Iterator[tuple[str, Any]], kind: type) -> list[tuple[str, Any]]:
    found: dict[int, tuple[str, Any]] = {}
    for name, member in members:
        if isinstance(member, kind):
            found.setdefault(id(member), (name, member))
    return list(found.values())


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
