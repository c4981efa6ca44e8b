"""One cached step of the built-in translator, on arrays. Such a step is mostly calls and copies.

Attention's 1/√d_k is folded into the query's weights and, in pre-norm, each LayerNorm's gain and
shift into the product after it. A sentence's hypotheses share one copy of its keys and values.
"""

from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...autograd.tensor import Tensor
from ...decoding.decoder import CachedDecoder
from ...nn import rules
from ...nn.attention import Pattern
from ...nn.module import is_built_in
from ...nn.places import Places
from ...support.slots import observer
from .attention import few_queries
from .cache import append, staying_put, take_rows
from .common import averager, supported
from .layers import layer_norm

GROUP = 768  # source tokens that are encoded together
PARTS = {
    **dict.fromkeys(["self_attn", "multihead_attn"], nn.MultiheadAttention),
    **dict.fromkeys(["self_attn.out_proj", "multihead_attn.out_proj"], nn.Linear),
    **dict.fromkeys(["self_attn.pattern", "multihead_attn.pattern"], Pattern),
    **dict.fromkeys(["linear1", "linear2"], nn.Linear),
    **dict.fromkeys(["norm1", "norm2", "norm3"], nn.LayerNorm),
}


def next_logits(decoder: CachedDecoder) -> Any:
    if observer.get() or not (type(decoder) is CachedDecoder and is_built_in(*decoder.modules)):
        return NotImplemented
    if decoder.cache and decoder.length == 1 and can_fold(decoder.model):
        decoder.cache = FoldedCache(decoder)
    cache = decoder.cache
    # After a step that this kernel missed, the plain code reads the prefixes again, and goes on.
    if not isinstance(cache, FoldedCache) or cache.length != decoder.length - 1:
        return NotImplemented
    return cache.step(decoder)


def can_fold(model: Any) -> bool:
    def is_usual(layer: Any) -> bool:
        parts = {name: type(x) for name, x in layer.members() if isinstance(x, nn.Module)}
        weights = [model.tgt_embedding.weight.data, *(x.data for x in layer.parameters())]
        has_biases, is_named = len(weights) == 19, isinstance(layer.activation, str)
        return parts == PARTS and has_biases and is_named and supported(*weights)

    stack = getattr(model, "decoder", None)
    return type(stack) is nn.TransformerDecoder and all(map(is_usual, stack.layers))


def encode_in_groups(model: Any, src: np.ndarray) -> np.ndarray:
    """Sentences of like length have little padding, and a few fit the processor's cache."""
    ends = src.shape[1] - (src != model.config.pad_id)[:, ::-1].argmax(axis=1)
    order, weight = np.argsort(ends, kind="stable"), model.tgt_embedding.weight
    memory = np.zeros((*src.shape, weight.shape[1]), weight.dtype)
    for rows in np.split(order, np.flatnonzero(np.diff(np.cumsum(ends[order]) // GROUP)) + 1):
        memory[rows, : ends[rows].max()] = model.encode(src[rows, : ends[rows].max()]).data
    return memory


class FoldedCache(nn.Cache):
    """It keeps its rows in an order of its own, so that few move when others leave."""

    def __init__(self, decoder: CachedDecoder) -> None:
        super().__init__()
        memory = encode_in_groups(decoder.model, decoder.src)
        self.layers = [FoldedLayer(layer, memory) for layer in decoder.model.decoder.layers]
        self.length, self.width = 0, decoder.width
        self.ours = np.arange(len(memory) * self.width)  # for each row of the decoder's
        self.theirs: np.ndarray | None = self.ours  # its inverse, until rows are selected

    def select(self, rows: np.ndarray) -> None:
        super().select(rows)
        self.ours, self.theirs = self.ours[rows], None

    def rearrange(self, width: int) -> np.ndarray:
        sentences, origins = np.divmod(self.ours.reshape(-1, width), self.width)
        (order,) = staying_put(sentences[None, :, 0])
        theirs = (order[:, None] * width + staying_put(origins[order])).reshape(-1)
        for layer in self.layers:
            layer.keep(sentences[order, 0])
            layer.past = take_rows(layer.past, self.ours[theirs])
        self.ours, self.width = np.argsort(theirs), width
        return theirs

    def step(self, decoder: CachedDecoder) -> Tensor:
        if self.theirs is None:
            self.theirs = self.rearrange(decoder.width)
        model, ids = decoder.model, decoder.prefixes[self.theirs]
        places = Places(model.is_real(ids), self.length)
        embedded = model.embed(ids[:, -1:], model.tgt_embedding, places.positions)
        own = places.mask(embedded, causal=True, window=model.config.window)
        src = decoder.src[self.theirs[:: self.width] // self.width]
        other, x = nn.Mask(nn.padding_mask(src, model.config.pad_id)), embedded.data[:, 0]
        for layer in self.layers:
            x = layer.step(x, own, other)
        self.length += 1
        states, norm = Tensor(x[self.ours]), model.decoder.norm
        return model.generator(norm(states) if norm else states)


class Affine(NamedTuple):
    weight: np.ndarray  # (in, out)
    bias: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y = x @ self.weight
        y += self.bias
        return y


class FoldedLayer:
    """Sublayers 0, 1 and 2 are self-attention, attention to the source, and feed-forward."""

    def __init__(self, layer: Any, memory: np.ndarray) -> None:
        own, other = layer.self_attn, layer.multihead_attn
        self.heads, self.activation = (own.num_heads, other.num_heads), layer.activation
        self.norms, self.norm_first = (layer.norm1, layer.norm2, layer.norm3), layer.norm_first
        d, weight, bias = own.embed_dim, other.in_proj_weight.data, other.in_proj_bias.data
        kv = Affine(weight[d:].T, bias[d:])(memory.reshape(-1, d)).reshape(len(memory), -1, 2 * d)
        self.source = np.ascontiguousarray(rules.split_heads(kv, 2 * other.num_heads))
        self.past: Any = None  # like `source`: (rows, K's heads and then V's, length, d_k)
        self.source_q = self.reading(1, weight[:d], bias[:d], other.num_heads)
        self.qkv = self.reading(0, own.in_proj_weight.data, own.in_proj_bias.data, own.num_heads)
        self.widen = self.reading(2, layer.linear1.weight.data, layer.linear1.bias.data)
        writers = (own.out_proj, other.out_proj, layer.linear2)
        self.writing = [Affine(x.weight.data.T, x.bias.data) for x in writers]
        self.zeros = np.zeros_like(self.widen.bias)

    def reading(self, i: int, weight: np.ndarray, bias: np.ndarray, heads: int = 0) -> Affine:
        weight, bias, d = weight.T.copy(), bias.copy(), weight.shape[1]
        if self.norm_first:
            bias += self.norms[i].bias.data @ weight
            weight *= self.norms[i].weight.data[:, None] * d**0.5  # `enter` omits the mean's d
        if heads:
            weight[:, :d] *= (d // heads) ** -0.5
            bias[:d] *= (d // heads) ** -0.5
        return Affine(weight, bias)

    def enter(self, x: np.ndarray, i: int) -> np.ndarray:
        if not self.norm_first:
            return x
        n = x - (x @ averager(x.shape[1], x.dtype))[:, None]
        n *= ((np.vecdot(n, n) + self.norms[i].eps * x.shape[1]) ** -0.5)[:, None]
        return n

    def leave(self, x: np.ndarray, y: np.ndarray, i: int) -> np.ndarray:
        y, norm = self.writing[i](y.reshape(len(x), -1)), self.norms[i]
        y += x
        if self.norm_first:
            return y
        return layer_norm(y, norm.weight.data, norm.bias.data, eps=norm.eps)[0]

    def keep(self, sentences: np.ndarray) -> None:
        if len(sentences) > len(self.source):
            self.source = self.source[sentences]
        elif len(moved := np.flatnonzero(sentences != np.arange(len(sentences)))):
            self.source[moved] = self.source[sentences[moved]]
        self.source = self.source[: len(sentences)]

    def step(self, x: np.ndarray, own: nn.Mask, other: nn.Mask) -> np.ndarray:
        heads = self.heads[0]
        qkv = self.qkv(self.enter(x, 0)).reshape(len(x), 3 * heads, 1, -1)
        self.past = append(qkv[:, heads:], past=self.past)
        x = self.leave(x, attend(qkv[:, :heads], self.past, own), 0)
        # A sentence's hypotheses ask as one row of queries.
        q = self.source_q(self.enter(x, 1)).reshape(len(self.source), -1, x.shape[1])
        x = self.leave(x, attend(rules.split_heads(q, self.heads[1]), self.source, other), 1)
        hidden = self.widen(self.enter(x, 2))
        if self.activation == "relu":
            return self.leave(x, np.maximum(hidden, self.zeros, out=hidden), 2)
        return self.leave(x, rules.ACTIVATIONS[self.activation](hidden)[0], 2)


def attend(q: np.ndarray, kv: np.ndarray, mask: nn.Mask) -> np.ndarray:
    heads = q.shape[1]
    return few_queries(q, kv[:, :heads], kv[:, heads:], mask).swapaxes(1, 2)
