"""A language model: one causal stack of the same layers, which predicts each next token.

The settings give GPT-2 (learned positions, LayerNorm, GELU) or Llama (rotary positions, RMSNorm,
SwiGLU, grouped key-value heads, no biases).
"""

import math
from typing import Any

import numpy as np

from .. import nn
from ..autograd.tensor import Tensor, tensor
from ..nn import checks, positions
from ..nn import functional as F
from ..nn.llama import Gated, GroupedAttention
from ..nn.places import Places
from ..support.slots import replaceable
from .config import Config


class LanguageModel(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = c = config
        self.embedding = nn.Embedding(c.vocab_size, c.d_model)  # no id stands for padding
        learned = c.positions == "learned"
        self.positions = nn.Embedding(c.max_positions, c.d_model) if learned else None
        self.layers = [layer_of(c) for _ in range(c.decoder_layers)]
        self.norm = norm_of(c) if c.norm_first else None
        self.generator = nn.Linear(c.d_model, c.vocab_size, bias=False)
        if c.tie != "none":
            self.generator.weight = self.embedding.weight

    def forward(
        self, ids: Any, real: Any = None, cache: nn.Cache | None = None, last_only: bool = False
    ) -> Tensor:
        """Logits for the token after each of `ids`: (batch, length, vocabulary).

        `real` is False at any padding, which may be anywhere in a row. Search needs the logits of
        the `last_only`, and then the length is 1.
        """
        states = self.final_states(ids, real, cache)
        return self.generator(states[:, -1:] if last_only else states)

    def final_states(self, ids: Any, real: Any, cache: nn.Cache | None) -> Tensor:
        """What `generator` turns into logits: (batch, length, d_model)."""
        ids = checks.batch_of_ids(ids)
        places = Places.after(cache, self, checks.real_tokens(real, ids))
        x = self.embed(ids, places.positions)  # (batch, length, d_model)
        causal = places.mask(x, causal=True, window=self.config.window)
        for layer in self.layers:
            x = layer(x, causal, cache=cache)
        return self.norm(x) if self.norm else x

    @replaceable
    def loss(self, ids: Any, targets: Any, smoothing: float = 0.0, counted: Any = None) -> Tensor:
        """The mean of −log p(target), in nats. With no smoothing, KL is the cross-entropy.

        `counted` is True at the targets that count, such as an answer's and not its prompt's.
        """
        logits, targets = only_counted(self(ids), targets, counted)
        return F.label_smoothed_kl(logits, targets, smoothing, pad_id=None)

    def embed(self, ids: np.ndarray, places: np.ndarray) -> Tensor:
        """Rotary positions add nothing here: attention applies them."""
        c, x = self.config, self.embedding(ids)
        if self.positions:
            x = x + self.positions(checks.learned_positions(places, c.max_positions))
        elif c.positions == "sinusoidal":
            where = tensor(positions.sinusoids(places, c.d_model), dtype=x.dtype, device=x.device)
            x = x * math.sqrt(c.d_model) + where
        rate = c.dropout if c.embedding_dropout is None else c.embedding_dropout
        return F.dropout(x, rate, self.training)


def only_counted(x: Tensor, targets: Any, counted: Any) -> tuple[Tensor, Any]:
    if counted is None:
        return x, targets
    targets = checks.batch_of_ids(targets)
    counted = checks.real_tokens(counted, targets, "counted")
    checks.expect(counted.any(), "counted is False everywhere, so there is no loss")
    return x[np.nonzero(counted)], targets[counted]


def layer_of(c: Config) -> nn.Module:
    """An encoder layer, which under a causal mask is GPT-2's, with any of Llama's parts."""
    layer: Any = nn.TransformerEncoderLayer(**c.layer_options)
    layer.norm1, layer.norm2 = norm_of(c), norm_of(c)
    if c.gated:
        layer.linear1 = nn.Linear(c.d_model, 2 * c.d_ff, c.bias)
        layer.activation = Gated(c.activation)
    if c.positions == "rotary" or c.kv_heads:
        base = c.rotary_base if c.positions == "rotary" else None
        layer.self_attn = GroupedAttention(layer.self_attn, c.kv_heads or c.heads, base)
    return layer


def norm_of(c: Config) -> nn.Module:
    if c.norm == "rms":
        return nn.RMSNorm(c.d_model, c.norm_eps)
    return nn.LayerNorm(c.d_model, c.norm_eps, bias=c.bias)
