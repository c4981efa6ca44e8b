"""What Llama changed in a layer: a gated activation, rotary positions, and shared keys."""

import functools
from typing import Any

import numpy as np

from ..autograd.rules import Result
from ..autograd.tensor import Tensor, apply
from ..support.backend import Array, on_device_of
from ..support.slots import replaceable
from . import checks
from . import functional as F
from .attention import MultiheadAttention
from .cache import Cache
from .layers import fill, xavier_uniform, zeros
from .module import Module
from .module_extras import initialise
from .rules import ACTIVATIONS


@replaceable
def gated(x: Array, *, kind: str) -> Result:
    """y = f(a)·b, for x's two halves. By the product rule, da is f's pullback of dy·b."""
    half = x.shape[-1] // 2
    (gate, pull_gate), b = ACTIVATIONS[kind](x[..., :half]), x[..., half:]
    return gate * b, lambda grad: (np.concatenate([*pull_gate(grad * b), grad * gate], axis=-1),)


@replaceable
def rotate(x: Array, *, cos: Array, sin: Array, d_k: int) -> Result:
    """Turn each pair (u, v) to (u·cos − v·sin, v·cos + u·sin). `sin` holds the signs.

    A rotation's transpose is its inverse, so the pullback turns by the opposite angle.
    """

    def partners(x: Array) -> Array:  # in each head, feature i pairs with i + d_k/2
        return x.reshape(*x.shape[:-1], -1, 2, d_k // 2)[..., ::-1, :].reshape(x.shape)

    return x * cos + partners(x) * sin, lambda grad: (grad * cos - partners(grad) * sin,)


@functools.lru_cache(maxsize=4)  # every layer asks for the same
def turns(start: int, stop: int, d_k: int, base: float, heads: int, still: int) -> np.ndarray:
    """`rotate`'s cos and sin for `heads` heads, and then `still` more that do not turn.

    Pair i at position p turns by p / base^(2i/d_k). A query times a key then depends only on the
    difference of their positions.
    """
    angles = np.arange(start, stop)[:, None] / base ** (np.arange(0, d_k, 2) / d_k)
    angles = np.pad(np.tile(np.hstack([-angles, angles]), heads), ((0, 0), (0, still * d_k)))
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
        self.embed_dim, self.num_heads, self.dropout = (
            plain.embed_dim,
            plain.num_heads,
            plain.dropout,
        )
        self.kv_heads, self.rotary_base = kv_heads, rotary_base
        self.d_k = self.embed_dim // self.num_heads
        rows = self.embed_dim + 2 * kv_heads * self.d_k
        self.in_proj_weight = zeros(rows, self.embed_dim)
        self.in_proj_bias = None if plain.in_proj_bias is None else zeros(rows)
        self.out_proj = plain.out_proj
        initialise(self)

    def reset_parameters(self) -> None:
        d, width = self.embed_dim, self.kv_heads * self.d_k
        fill(self.in_proj_weight, np.concatenate([xavier_uniform(n, d) for n in (d, width, width)]))

    def project(self, query: Any, key: Any = None, value: Any = None) -> list[Tensor]:
        return self.project_new(query, key, value, None)

    def project_new(self, query: Any, key: Any, value: Any, cache: Cache | None) -> list[Tensor]:
        checks.expect(key is None and value is None, "GroupedAttention is only self-attention")
        qkv = F.linear(query, self.in_proj_weight, self.in_proj_bias)
        if self.rotary_base:
            qkv = self.turned(qkv, cache.length_of(self) if cache else 0, self.rotary_base)
        if self.kv_heads == self.num_heads and not cache:
            return [qkv]
        q, kv = qkv[..., : self.embed_dim], qkv[..., self.embed_dim :]
        return [q, self.for_every_head(cache.extend(self, kv) if cache else kv)]

    def turned(self, qkv: Tensor, start: int, base: float) -> Tensor:
        heads = self.num_heads + self.kv_heads, self.kv_heads  # Q and K turn, and V does not
        table = on_device_of(qkv, turns(start, start + qkv.shape[1], self.d_k, base, *heads))
        return apply(rotate, qkv, cos=table[0], sin=table[1], d_k=self.d_k)

    def for_every_head(self, kv: Tensor) -> Tensor:
        if (group := self.num_heads // self.kv_heads) == 1:
            return kv
        heads = kv.reshape(*kv.shape[:2], -1, 1, self.d_k)  # (batch, keys, 2·kv_heads, 1, d_k)
        return np.broadcast_to(heads, (*heads.shape[:3], group, self.d_k)).reshape(
            *kv.shape[:2], -1
        )  # type: ignore[return-value]
