"""Multi-head attention (section 3.2.2 of the paper)."""

from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from . import checks
from . import functional as F
from .cache import Cache
from .layers import Linear, fill, xavier_uniform, zeros
from .module import Module
from .module_extras import initialise


class MultiheadAttention(Module):
    """MultiHead(Q, K, V) = Concat(head₁, …, headₕ)·Wᴼ, with headᵢ = Attention(QWᵢ, KWᵢ, VWᵢ).

    As in PyTorch, the projections for Q, K and V are stacked in one matrix.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = True,
    ) -> None:
        checks.expect(batch_first, "layers are always batch-first: (batch, length, features)")
        checks.expect(
            num_heads > 0 and embed_dim % num_heads == 0,
            f"d_model ({embed_dim}) must divide by the number of heads ({num_heads})",
        )
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.dropout = checks.rate("the dropout rate", dropout)
        self.in_proj_weight = zeros(3 * embed_dim, embed_dim)
        self.in_proj_bias = zeros(3 * embed_dim) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias)
        initialise(self)

    def reset_parameters(self) -> None:
        d = self.embed_dim
        fill(self.in_proj_weight, np.concatenate([xavier_uniform(d, d) for _ in "QKV"]))

    def forward(
        self,
        query: Any,
        key: Any = None,
        value: Any = None,
        mask: Any = None,
        cache: Cache | None = None,
    ) -> Tensor:
        """(batch, queries, d_model). `key` defaults to `query`, and `value` to `key`."""
        if cache is None:
            packed = self.project(query, key, value)
        else:
            packed = self.project_new(query, key, value, cache)
        p = self.dropout if self.training else 0.0
        out = self.out_proj(F.multi_head_attention(*packed, heads=self.num_heads, mask=mask, p=p))
        regrouped = len(packed[0]) != len(query)  # by project_new, in beam search
        return out.reshape(query.shape) if regrouped else out

    def project(self, query: Any, key: Any = None, value: Any = None) -> list[Tensor]:
        """Q, K and V. Those that come from one input come from one product, side by side."""
        key = query if key is None else key
        value = key if value is None else value
        q, k, v = checks.attention_inputs(query, key, value, self.embed_dim)
        if query is key is value:  # self-attention
            return [F.linear(q, self.in_proj_weight, self.in_proj_bias)]
        if key is value:  # the decoder looking at the encoder
            return [self.in_proj(q, 0, 1), self.in_proj(k, 1, 3)]
        return [self.in_proj(x, i, i + 1) for i, x in enumerate((q, k, v))]

    def in_proj(self, x: Any, start: int, stop: int) -> Tensor:
        """Some of the three stacked projections: 0 is Q's, 1 is K's and 2 is V's."""
        rows, bias = slice(start * self.embed_dim, stop * self.embed_dim), self.in_proj_bias
        return F.linear(x, self.in_proj_weight[rows], None if bias is None else bias[rows])

    def project_new(self, query: Any, key: Any, value: Any, cache: Cache) -> list[Tensor]:
        """Q for the new tokens, and K and V for all, with as much as it can from the cache."""
        d = self.embed_dim
        checks.expect(value is None or value is key, "with a cache, the value must be the key")
        if key is None or key is query:  # self-attention: the keys grow
            (qkv,) = self.project(query)
            return [qkv[..., :d], cache.extend(self, qkv[..., d:])]
        kv = cache.once(self, lambda: self.in_proj(key, 1, 3))  # the memory's do not
        q = self.in_proj(query, 0, 1)
        # A sentence's hypotheses share its memory, so they ask as one row of queries.
        return [q if len(q) == len(kv) else q.reshape(len(kv), -1, d), kv]
