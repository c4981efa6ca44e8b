"""Encoder and decoder layers, and stacks of them (section 3.1). The names are PyTorch's."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from ..autograd.tensor import Tensor
from . import checks
from . import functional as F
from .attention import MultiheadAttention
from .cache import Cache
from .layers import LayerNorm, Linear
from .module import Module
from .rules import ACTIVATIONS


class Layer(Module):
    """What both kinds of layer have: self-attention, a feed-forward network, and residuals."""

    attends_to_memory = False

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = True,
        norm_first: bool = False,
        bias: bool = True,
        *,
        attention_dropout: float | None = None,
        activation_dropout: float | None = None,
    ) -> None:
        activation = next((x for x in ACTIVATIONS if getattr(F, x, x) is activation), activation)
        checks.expect(
            callable(activation) or activation in ACTIVATIONS,
            f"activation must be a function or one of {', '.join(ACTIVATIONS)}, not {activation!r}",
        )
        self.activation, self.norm_first = activation, norm_first
        self.dropout = checks.rate("dropout", dropout)
        p = dropout if activation_dropout is None else activation_dropout
        self.activation_dropout = checks.rate("activation_dropout", p)
        p = dropout if attention_dropout is None else attention_dropout

        self.self_attn = MultiheadAttention(d_model, nhead, p, bias, batch_first=batch_first)
        if self.attends_to_memory:
            self.multihead_attn = MultiheadAttention(d_model, nhead, p, bias)
        self.linear1 = Linear(d_model, dim_feedforward, bias)
        self.linear2 = Linear(dim_feedforward, d_model, bias)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, bias=bias)
        if self.attends_to_memory:
            self.norm3 = LayerNorm(d_model, layer_norm_eps, bias=bias)

    def residual(self, x: Any, sublayer: Callable[[Tensor], Tensor], norm: Module) -> Tensor:
        """Pre-norm: x + dropout(f(LN(x))). Post-norm, as in the paper: LN(x + dropout(f(x)))."""
        if self.norm_first:
            return F.add_dropout(x, sublayer(norm(x)), self.dropout, self.training)
        return norm(F.add_dropout(x, sublayer(x), self.dropout, self.training))

    def feed_forward(self, x: Tensor) -> Tensor:
        """FFN(x) = W₂·act(W₁x + b₁) + b₂."""
        hidden = self.linear1(x)  # (batch, length, d_ff)
        hidden = F.activation(hidden, self.activation, self.activation_dropout, self.training)
        return self.linear2(hidden)  # (batch, length, d_model)


class TransformerEncoderLayer(Layer):
    """Self-attention, then the feed-forward network."""

    def forward(self, x: Any, mask: Any = None, cache: Cache | None = None) -> Tensor:
        x = self.residual(x, partial(self.self_attn, mask=mask, cache=cache), self.norm1)
        return self.residual(x, self.feed_forward, self.norm2)


class TransformerDecoderLayer(Layer):
    """Self-attention, attention to the encoder's `memory`, then the feed-forward network."""

    attends_to_memory = True

    def forward(
        self,
        x: Any,
        memory: Any,
        mask: Any = None,
        memory_mask: Any = None,
        cache: Cache | None = None,
    ) -> Tensor:
        x = self.residual(x, partial(self.self_attn, mask=mask, cache=cache), self.norm1)
        x = self.residual(
            x, lambda x: self.multihead_attn(x, memory, mask=memory_mask, cache=cache), self.norm2
        )
        return self.residual(x, self.feed_forward, self.norm3)


class TransformerEncoder(Module):
    """Copies of a layer, then an optional norm. With a causal mask, a language model."""

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None):
        checks.at_least_zero("num_layers", num_layers)
        self.layers = [copy.deepcopy(encoder_layer) for _ in range(num_layers)]
        self.norm = norm

    def forward(self, x: Any, mask: Any = None, cache: Cache | None = None) -> Tensor:
        for layer in self.layers:
            x = layer(x, mask, cache=cache)
        return self.norm(x) if self.norm else x


class TransformerDecoder(Module):
    """Copies of a layer, then an optional norm."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None):
        checks.at_least_zero("num_layers", num_layers)
        self.layers = [copy.deepcopy(decoder_layer) for _ in range(num_layers)]
        self.norm = norm

    def forward(
        self,
        x: Any,
        memory: Any,
        mask: Any = None,
        memory_mask: Any = None,
        cache: Cache | None = None,
    ) -> Tensor:
        for layer in self.layers:
            x = layer(x, memory, mask, memory_mask, cache=cache)
        return self.norm(x) if self.norm else x
