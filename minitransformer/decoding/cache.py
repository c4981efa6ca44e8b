"""The decoder, one token at a time.

The causal mask means that a new token changes nothing before it. So the keys and values of
earlier tokens, and of the source, are computed once and kept.
"""

from functools import partial
from typing import Any, Protocol

import numpy as np

from ..autograd.functions import concatenate
from ..autograd.tensor import Tensor, no_grad
from ..backend import Array, beside
from ..kernels import replaceable
from ..nn import functional as F
from ..transformer import Transformer


class Decoder(Protocol):
    """What a search needs. Each sentence has the same number of hypotheses, its `width`."""

    def step(self, tokens: np.ndarray) -> Array:
        """Append (sentences, width) tokens, and return logits: (sentences·width, vocabulary)."""

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        """Go on with these sentences only. New hypothesis j extends old one origins[i, j]."""


class CachedDecoder:
    """A Decoder for a Transformer in `eval` mode and a batch of source ids."""

    @no_grad()
    def __init__(self, model: Transformer, src_ids: np.ndarray) -> None:
        self.model, self.layers = model, list[Any](model.decoder.layers)
        self.d, self.heads = model.config.d_model, model.config.heads
        self.length, self.width = 0, 1
        self.past: dict[int, Tensor] = {}  # by layer: (sentences·width, length, 2·d_model)
        self.source_mask = model.not_padding(src_ids)
        memory = model.encode(src_ids)
        self.source = [  # by layer: (sentences, source length, 2·d_model)
            F.linear(memory, a.in_proj_weight[self.d :], a.in_proj_bias[self.d :])
            for a in (layer.multihead_attn for layer in self.layers)
        ]

    @no_grad()
    def step(self, tokens: np.ndarray) -> Array:
        model = self.model
        x = model.embed(tokens.reshape(-1, 1), model.tgt_embedding, start=self.length)
        self.length, self.width = self.length + 1, tokens.shape[1]
        for i, layer in enumerate(self.layers):
            x = layer.residual(x, partial(self.attend_to_past, i), layer.norm1)
            x = layer.residual(x, partial(self.attend_to_source, i), layer.norm2)
            x = layer.residual(x, layer.feed_forward, layer.norm3)
        x = model.decoder.norm(x) if model.decoder.norm else x
        return model.generator(x).data[:, 0]

    def attend_to_past(self, i: int, x: Tensor) -> Tensor:
        attention, window = self.layers[i].self_attn, self.model.config.window
        qkv = F.linear(x, attention.in_proj_weight, attention.in_proj_bias)
        q, kv = qkv[..., : self.d], qkv[..., self.d :]
        kv = concatenate([self.past[i], kv], axis=1) if i in self.past else kv
        self.past[i] = kv = kv if window is None else kv[:, -window - 1 :]
        return attention.out_proj(F.multi_head_attention(q, kv, heads=self.heads))

    def attend_to_source(self, i: int, x: Tensor) -> Tensor:
        attention = self.layers[i].multihead_attn
        q = F.linear(x, attention.in_proj_weight[: self.d], attention.in_proj_bias[: self.d])
        q = q.reshape(-1, self.width, self.d)  # a sentence's hypotheses share its source
        out = F.multi_head_attention(q, self.source[i], heads=self.heads, mask=self.source_mask)
        return attention.out_proj(out).reshape(x.shape)

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        rows = (sentences[:, None] * self.width + origins).reshape(-1)
        self.past = {i: kv[rows] for i, kv in self.past.items()}
        if len(sentences) < len(self.source_mask):
            self.source = [kv[sentences] for kv in self.source]
            self.source_mask = self.source_mask[beside(self.source_mask, sentences)]


def start(model: Transformer, src_ids: np.ndarray, beam: int) -> Decoder:
    """A CachedDecoder, or the device's faster twin of it."""
    return decoder_for(model.not_padding(src_ids), model=model, src_ids=src_ids, beam=beam)


@replaceable
def decoder_for(
    source_mask: Array, *, model: Transformer, src_ids: np.ndarray, beam: int
) -> Decoder:
    return CachedDecoder(model, src_ids)
