"""Layers, spelled as in PyTorch and with its state-dict keys. Start reading at rules.py."""

import functools
from typing import TYPE_CHECKING

from ..autograd.habits import missing_attribute
from . import functional
from .attention import MultiheadAttention
from .blocks import (
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from .cache import Cache
from .layers import GELU, Dropout, Embedding, LayerNorm, Linear, ReLU, RMSNorm, Sigmoid, SiLU, Tanh
from .masks import Mask, causal_mask, padding_mask, sliding_window_mask
from .module import Module, Parameter
from .positions import sinusoidal_positions
from .sequential import Sequential

__all__ = [
    "GELU",
    "Cache",
    "Dropout",
    "Embedding",
    "LayerNorm",
    "Linear",
    "Mask",
    "Module",
    "MultiheadAttention",
    "Parameter",
    "RMSNorm",
    "ReLU",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Tanh",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "causal_mask",
    "functional",
    "padding_mask",
    "sinusoidal_positions",
    "sliding_window_mask",
]


if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name
    __getattr__ = functools.partial(missing_attribute, __name__)
