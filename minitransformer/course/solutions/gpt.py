"""A GPT, from layers."""

import numpy as np

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F


class Block(nn.Module):
    def __init__(self, d_model: int, heads: int) -> None:
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(d_model), nn.LayerNorm(d_model)
        self.qkv, self.out = nn.Linear(d_model, 3 * d_model), nn.Linear(d_model, d_model)
        self.up, self.down = nn.Linear(d_model, 4 * d_model), nn.Linear(4 * d_model, d_model)

    def attend(self, x: mt.Tensor) -> mt.Tensor:
        batch, length, d_model = x.shape
        qkv = self.qkv(x).reshape(batch, length, 3, self.heads, -1)
        q, k, v = qkv.transpose(2, 0, 3, 1, 4)  # each (batch, heads, length, d_k)
        heads = F.scaled_dot_product_attention(q, k, v, nn.causal_mask(length))
        return self.out(heads.swapaxes(1, 2).reshape(batch, length, d_model))

    def forward(self, x: mt.Tensor) -> mt.Tensor:
        x = x + self.attend(self.norm1(x))
        return x + self.down(F.gelu_tanh(self.up(self.norm2(x))))


class GPT(nn.Module):
    def __init__(self, vocab_size: int, context: int, d_model: int, heads: int, layers: int):
        self.tokens = nn.Embedding(vocab_size, d_model)
        self.positions = nn.Embedding(context, d_model)
        self.blocks = [Block(d_model, heads) for _ in range(layers)]
        self.norm = nn.LayerNorm(d_model)

    def forward(self, ids: np.ndarray) -> mt.Tensor:
        x = self.tokens(ids) + self.positions(np.arange(ids.shape[1]))  # (batch, length, d_model)
        for block in self.blocks:
            x = block(x)
        return F.linear(self.norm(x), self.tokens.weight)  # (batch, length, vocabulary)

    def load(self, weights: dict[str, np.ndarray]) -> None:
        self.load_state_dict(weights)
