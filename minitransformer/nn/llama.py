"""What Llama changed in a layer: a gated activation, rotary positions, and shared keys."""

from typing import Any

import numpy as np

from ..autograd.rules import Result
from ..autograd.tensor import Tensor, apply
from ..support.backend import Array, on_device_of
from ..support.slots import replaceable
from . import checks, rules
from . import functional as F
from .attention import K, MultiheadAttention, Q, V
from .cache import Cache
from .layers import fill, xavier_uniform, zeros
from .module import Module, initialise


def gated(x: Array, *, kind: str) -> Result:
    """y = f(a)·b, for x's two halves. By the product rule, da is f's pullback of dy·b."""
    half = x.shape[-1] // 2
    (gate, pull_gate), b = rules.ACTIVATIONS[kind](x[..., :half]), x[..., half:]
    return gate * b, lambda grad: (np.concatenate([*pull_gate(grad * b), grad * gate], axis=-1),)


def rotate(x: Array, *, cos: Array, sin: Array, d_k: int) -> Result:
    """Turn each pair (u, v) to (u·cos − v·sin, v·cos + u·sin). `sin` holds the signs.

    A rotation's transpose is its inverse, so the pullback turns by the opposite angle.
    """

    def partners(x: Array) -> Array:  # in each head, feature i pairs with i + d_k/2
        return x.reshape(*x.shape[:-1], -1, 2, d_k // 2)[..., ::-1, :].reshape(x.shape)

    return x * cos + partners(x) * sin, lambda grad: (grad * cos - partners(grad) * sin,)


def turns(positions: np.ndarray, d_k: int, base: float) -> np.ndarray:
    """`rotate`'s cos and sin for these positions: (2, ..., d_k).

    Pair i at position p turns by p / base^(2i/d_k). A query times a key then depends only on the
    difference of their positions.
    """
    angles = positions[..., None] / base ** (np.arange(0, d_k, 2) / d_k)
    angles = np.concatenate([-angles, angles], axis=-1)
    return np.stack([np.cos(angles), np.sin(angles)]).astype(np.float32)


class Gated(Module):
    """The activation of one half of the features, times the other half. With silu, SwiGLU."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def forward(self, x: Tensor) -> Tensor:
        return apply(gated, x, kind=self.kind)


class GroupedAttention(MultiheadAttention):
    """Self-attention in which groups of heads share a key and a value, which shrinks the cache.

    With a `rotary_base`, queries and keys are also turned by their positions.
    """

    def __init__(self, plain: MultiheadAttention, kv_heads: int, rotary_base: float | None) -> None:
        self.embed_dim, self.num_heads = plain.embed_dim, plain.num_heads
        self.dropout, self.kv_heads, self.rotary_base = plain.dropout, kv_heads, rotary_base
        self.d_k = self.embed_dim // self.num_heads
        rows = self.embed_dim + 2 * kv_heads * self.d_k
        self.in_proj_weight = zeros(rows, self.embed_dim)
        self.in_proj_bias = None if plain.in_proj_bias is None else zeros(rows)
        self.out_proj, self.pattern = plain.out_proj, plain.pattern
        initialise(self)

    def reset_parameters(self) -> None:
        d, width = self.embed_dim, self.kv_heads * self.d_k
        fill(self.in_proj_weight, np.concatenate([xavier_uniform(n, d) for n in (d, width, width)]))

    @replaceable
    def forward(
        self,
        query: Any,
        key: Any = None,
        value: Any = None,
        mask: Any = None,
        cache: Cache | None = None,
    ) -> Tensor:
        checks.cache(cache)
        x, key, value = checks.attention_inputs(query, key, value, self.embed_dim)
        checks.expect(x is key is value, "GroupedAttention is only self-attention")
        q, k, v = (self.project(x, part) for part in (Q, K, V))
        if self.rotary_base:
            start = self.tokens_in(cache)
            places = np.arange(start, start + x.shape[1])
            if getattr(mask, "positions", None) is not None:
                places = mask.positions[:, None, start:]  # each row has its own
            cos, sin = on_device_of(q, turns(places, self.d_k, self.rotary_base))
            q, k = (apply(rotate, each, cos=cos, sin=sin, d_k=self.d_k) for each in (q, k))
        if cache:
            k, v = cache.extend(self, k, v)
        heads = self.attend(q, self.for_every_head(k), self.for_every_head(v), mask)
        return self.out_proj(rules.merge_heads(heads))

    def project(self, x: Tensor, part: int) -> Tensor:
        """K and V have fewer heads than Q, and so fewer rows of the weight."""
        d, width, bias = self.embed_dim, self.kv_heads * self.d_k, self.in_proj_bias
        rows = (slice(d), slice(d, d + width), slice(d + width, None))[part]
        y = F.linear(x, self.in_proj_weight[rows], None if bias is None else bias[rows])
        return rules.split_heads(y, y.shape[-1] // self.d_k)

    def tokens_in(self, cache: Cache | None) -> int:
        return cache.past[self][0].shape[-2] if cache and self in cache.past else 0

    def for_every_head(self, x: Any) -> Any:
        """(batch, kv_heads, keys, d_k) to (batch, heads, keys, d_k)."""
        batch, _, *rest = x.shape
        group = self.num_heads // self.kv_heads
        copies = np.broadcast_to(x[:, :, None], (batch, self.kv_heads, group, *rest))
        return copies.reshape(batch, self.num_heads, *rest)
