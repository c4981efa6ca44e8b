"""The usual layers beyond the 2017 model's, with PyTorch's arguments and state-dict keys."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from ..autograd.tensor import Tensor
from . import checks
from . import functional as F
from .layers import ones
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


class ReLU(Module):
    """max(x, 0). Nothing here works in place, so `inplace` changes nothing."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Any) -> Tensor:
        return F.relu(x)


class GELU(Module):
    """x·Φ(x), or with `approximate="tanh"` its tanh form."""

    def __init__(self, approximate: str = "none") -> None:
        checks.gelu_kind(approximate)
        self.approximate = approximate

    def forward(self, x: Any) -> Tensor:
        return F.gelu(x, self.approximate)


class SiLU(Module):
    """x·sigmoid(x). As in ReLU, `inplace` changes nothing."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Any) -> Tensor:
        return F.silu(x)


class Tanh(Module):
    def forward(self, x: Any) -> Tensor:
        return checks.floats("Tanh", x)[0].tanh()


class Sigmoid(Module):
    def forward(self, x: Any) -> Tensor:
        return checks.floats("Sigmoid", x)[0].sigmoid()


class RMSNorm(Module):
    """Divides the last axes by their root mean square, then scales them."""

    def __init__(
        self, normalized_shape: Any, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = tuple(np.atleast_1d(normalized_shape).tolist()), eps
        self.weight = ones(*self.normalized_shape) if elementwise_affine else None

    def forward(self, x: Any) -> Tensor:
        (x,), sizes = checks.floats("RMSNorm", x), self.normalized_shape
        eps = (
            float(np.finfo(np.promote_types(x.dtype, np.float32)).eps)
            if self.eps is None
            else self.eps
        )
        weight: Any = self.weight
        if weight is None:
            weight = Tensor(np.ones(sizes, x.dtype)).to(x.device)
        if len(sizes) == 1:
            return F.rms_norm(x, weight, eps)
        checks.shape("RMSNorm: the input", x, "...", *sizes)
        flat = x.reshape(*x.shape[: -len(sizes)], int(np.prod(sizes)))
        return F.rms_norm(flat, np.ravel(weight), eps).reshape(x.shape)
