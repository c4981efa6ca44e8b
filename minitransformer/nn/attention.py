"""Multi-head attention (section 3.2.2 of the paper)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, apply
from ..support.slots import replaceable
from . import checks, long_attention, rules
from . import functional as F
from .cache import Cache
from .layers import Linear, fill, xavier_uniform, zeros
from .mask_forms import as_mask
from .module import Module, initialise, is_built_in

Q, K, V = range(3)


class MultiheadAttention(Module):
    """MultiHead(Q, K, V) = Concat(head₁, …, headₕ)·Wᴼ, with headᵢ = Attention(QWᵢ, KWᵢ, VWᵢ).

    As in PyTorch, the projections for Q, K and V are stacked in one matrix.
    """

    pattern: Any = None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = True,
    ) -> None:
        checks.heads(embed_dim, num_heads, batch_first)
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout = checks.rate("the dropout rate", dropout)
        self.in_proj_weight = zeros(3 * embed_dim, embed_dim)
        self.in_proj_bias = zeros(3 * embed_dim) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        self.pattern = Pattern()  # a hook here sees the attention weights
        initialise(self)

    def reset_parameters(self) -> None:
        d = self.embed_dim
        fill(self.in_proj_weight, np.concatenate([xavier_uniform(d, d) for _ in "QKV"]))

    @replaceable
    def forward(
        self,
        query: Any,
        key: Any = None,
        value: Any = None,
        mask: Any = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """(batch, queries, d_model). `key` defaults to `query`, and `value` to `key`."""
        query, key, value = checks.attention_inputs(query, key, value, self.embed_dim)
        q = self.project(query, Q)  # (batch, heads, length, d_k)
        if cache is None:
            k, v = self.project(key, K), self.project(value, V)
        else:
            k, v = self.cached(cache, key, value, grows=key is query)
        heads = self.attend(q, k, v, mask)
        return self.out_proj(rules.merge_heads(heads))  # (batch, queries, d_model)

    def project(self, x: Tensor, part: int) -> Tensor:
        """x times the weights for Q, K or V, split into heads."""
        rows, bias = slice(part * self.embed_dim, (part + 1) * self.embed_dim), self.in_proj_bias
        y = F.linear(x, self.in_proj_weight[rows], None if bias is None else bias[rows])
        return rules.split_heads(y, self.num_heads)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Any) -> Tensor:
        mask = as_mask(mask, (*q.shape[:-1], k.shape[-2]), q, in_layer=True)
        if isinstance(mask.array, Tensor) or is_watched(self.pattern):
            return self.attend_step_by_step(q, k, v, mask)
        dropout = F.dropout_options(self.dropout, self.training)
        if q.shape[-2] > long_attention.BLOCK and long_attention.suits(q, k, v, dropout["rate"]):
            return long_attention.attend(q, k, v, mask)  # the same rule, in less memory
        return apply(rules.attention, q, k, v, mask=mask, **dropout)

    # A first reading can stop here. The rest is for decoding, and for hooks.

    def cached(self, cache: Cache, key: Tensor, value: Tensor, grows: bool) -> Sequence[Tensor]:
        """K and V. In self-attention they grow with each token, and the source's stay the same."""

        def compute() -> Sequence[Tensor]:
            return self.project(key, K), self.project(value, V)

        checks.cache(cache)
        return cache.extend(self, *compute()) if grows else cache.once(self, compute)

    def attend_step_by_step(self, q: Tensor, k: Tensor, v: Tensor, mask: Any) -> Tensor:
        """The rule keeps its weights to itself. A hook, or a mask that learns, needs a Tensor."""
        weights = F.weights_in_graph(q, k, mask)
        weights = self.pattern(weights) if is_watched(self.pattern) else weights
        return F.dropout(weights, self.dropout, self.training) @ v


class Pattern(Module):
    """The place for a hook. Attention's weights pass through it: (batch, heads, queries, keys)."""

    def forward(self, weights: Tensor) -> Tensor:
        return weights


def is_watched(pattern: Any) -> bool:
    """Whether it has a hook, or is a module of the program's own."""
    return isinstance(pattern, Module) and not (type(pattern) is Pattern and is_built_in(pattern))
