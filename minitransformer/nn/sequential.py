"""Modules in a row, with PyTorch's state-dict keys."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

from . import checks
from .module import Module


class Sequential(Module):
    """Each module's output is the next one's input. They are named 0, 1, …, or as in a dict."""

    def __init__(self, *modules: Any) -> None:
        named = len(modules) == 1 and isinstance(modules[0], Mapping)
        for name, module in modules[0].items() if named else enumerate(modules):
            self.add_module(str(name), module)

    def add_module(self, name: str, module: Module) -> None:
        checks.expect(isinstance(module, Module), f"Sequential holds modules, not {module!r}")
        setattr(self, name, module)

    def append(self, module: Module) -> Self:
        self.add_module(str(len(self)), module)
        return self

    def named_children(self) -> list[tuple[str, Module]]:
        return [(name, x) for name, x in vars(self).items() if isinstance(x, Module)]

    def __iter__(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def __len__(self) -> int:
        return len(self.named_children())

    def __getitem__(self, index: Any) -> Any:
        chosen = self.named_children()[index]
        return Sequential(dict(chosen)) if isinstance(index, slice) else chosen[1]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self.named_children()[index][0], module)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x
