"""The simple layers. Each holds parameters and calls one function."""

import math
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support import streams
from ..support.slots import replaceable
from . import checks
from . import functional as F
from .module import Module, Parameter, initialise


def zeros(*shape: int) -> Parameter:
    checks.expect(min(shape) > 0, f"a layer's sizes must be positive, but are {shape}")
    parameter = Parameter(0.0)
    parameter.replace(np.zeros(shape, np.float32))  # the constructor would copy it
    return parameter


def ones(*shape: int) -> Parameter:
    return Parameter(zeros(*shape).data + 1)


def fill(parameter: Parameter, values: np.ndarray) -> None:
    parameter.replace(Tensor(values.astype(parameter.dtype)).to(parameter.device).data)


def xavier_uniform(fan_out: int, fan_in: int) -> np.ndarray:
    """Variance 2 / (fan_in + fan_out) keeps the size of both signals and gradients steady."""
    bound = math.sqrt(6 / (fan_in + fan_out))
    return streams.generator().uniform(-bound, bound, (fan_out, fan_in))


class Linear(Module):
    """x·Wᵀ + b."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.weight = zeros(out_features, in_features)
        self.bias = zeros(out_features) if bias else None
        initialise(self)

    def reset_parameters(self) -> None:
        fill(self.weight, xavier_uniform(*self.weight.shape))

    @replaceable
    def forward(self, x: Any) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Embedding(Module):
    """A table with one learned vector for each id."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None):
        self.weight = zeros(num_embeddings, embedding_dim)
        self.padding_idx = padding_idx
        checks.padding_row(padding_idx, num_embeddings)
        initialise(self)

    def reset_parameters(self) -> None:
        table = streams.generator().normal(0, self.weight.shape[1] ** -0.5, self.weight.shape)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        fill(self.weight, table)

    def forward(self, ids: Any) -> Tensor:
        return F.embedding(ids, self.weight, self.padding_idx)


class LayerNorm(Module):
    """Normalises the last axis, then scales and shifts it."""

    def __init__(
        self, normalized_shape: int | tuple[int], eps: float = 1e-5, *, bias: bool = True
    ) -> None:
        sizes = np.atleast_1d(normalized_shape).tolist()
        checks.expect(len(sizes) == 1, f"LayerNorm normalises one axis, not {normalized_shape}")
        self.weight = ones(*sizes)
        self.bias = zeros(*sizes) if bias else None
        self.eps = eps

    def forward(self, x: Any) -> Tensor:
        return F.layer_norm(x, self.weight, self.bias, self.eps)


class Dropout(Module):
    """Zeroes elements at random while training."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = checks.rate("the dropout rate", p)

    def forward(self, x: Any) -> Tensor:
        return F.dropout(x, self.p, self.training)


# The 2017 model needs none of the rest. They have PyTorch's arguments.


class RMSNorm(Module):
    """Divides the last axes by their root mean square, then scales them."""

    def __init__(
        self, normalized_shape: Any, eps: float | None = None, elementwise_affine: bool = True
    ) -> None:
        self.normalized_shape, self.eps = tuple(np.atleast_1d(normalized_shape).tolist()), eps
        self.weight = ones(*self.normalized_shape) if elementwise_affine else None

    def forward(self, x: Any) -> Tensor:
        (x,), sizes = checks.floats("RMSNorm", x), self.normalized_shape
        if (eps := self.eps) is None:
            eps = float(np.finfo(np.promote_types(x.dtype, np.float32)).eps)
        weight: Any = self.weight
        if weight is None:
            weight = Tensor(np.ones(sizes, x.dtype)).to(x.device)
        if len(sizes) == 1:
            return F.rms_norm(x, weight, eps)
        checks.shape("RMSNorm: the input", x, "...", *sizes)
        flat = x.reshape(*x.shape[: -len(sizes)], int(np.prod(sizes)))
        return F.rms_norm(flat, np.ravel(weight), eps).reshape(x.shape)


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
