"""The simple layers. Each holds parameters and calls one function."""

import math
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support import streams
from . import checks
from . import functional as F
from .module import Module, Parameter
from .module_extras import initialise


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

    def forward(self, x: Any) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class Embedding(Module):
    """A table with one learned vector for each id."""

    def __init__(self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None):
        checks.expect(
            -num_embeddings <= (padding_idx or 0) < num_embeddings,
            f"no row {padding_idx} among {num_embeddings} to pad with",
        )
        self.weight = zeros(num_embeddings, embedding_dim)
        self.padding_idx = padding_idx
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
