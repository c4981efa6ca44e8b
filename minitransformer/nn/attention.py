"""Multi-head attention (section 3.2.2 of the paper)."""

from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support.slots import replaceable
from . import checks, rules
from . import functional as F
from .cache import Cache
from .layers import Linear, fill, xavier_uniform, zeros
from .module import Module, initialise
from .pattern import Pattern, is_watched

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
        checks.cache(cache)
        q = self.project(query, Q)  # (batch, heads, queries, d_k)
        if cache is None:
            k, v = self.project(key, K), self.project(value, V)  # (batch, heads, keys, d_k)
        elif key is query:  # self-attention: the keys grow with each new token
            k, v = cache.extend(self, self.project(key, K), self.project(value, V))
        else:  # the decoder looking at the encoder, whose keys stay the same
            k, v = cache.once(self, lambda: (self.project(key, K), self.project(value, V)))
        return self.attend(q, k, v, mask)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Any) -> Tensor:
        """Attention in each head. Then the heads are put side by side, and projected."""
        mask = checks.mask(mask, (*q.shape[:-1], k.shape[-2]), q, in_layer=True)
        rate = self.dropout * self.training
        if is_watched(self.pattern):
            heads = F.dropout(self.pattern(F.weights_in_graph(q, k, mask)), rate) @ v
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, rate)
        return self.out_proj(rules.merge_heads(heads))

    def project(self, x: Tensor, part: int) -> Tensor:
        """x times the weights for Q, K or V, split into heads."""
        rows, bias = slice(part * self.embed_dim, (part + 1) * self.embed_dim), self.in_proj_bias
        y = F.linear(x, self.in_proj_weight[rows], None if bias is None else bias[rows])
        return rules.split_heads(y, self.num_heads)
