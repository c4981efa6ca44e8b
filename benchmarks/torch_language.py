"""The `gpt` preset in plain PyTorch, with our state-dict keys and torch's own fused functions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from minitransformer import Config


class Attention(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.heads, d_k = c.heads, c.d_model // c.heads
        self.in_proj_weight = nn.Parameter(torch.empty(3 * c.d_model, c.d_model))
        self.out_proj = nn.Linear(c.d_model, c.d_model, bias=False)
        rates = c.rotary_base ** (-torch.arange(0, d_k, 2) / d_k)
        angles = torch.arange(c.max_positions)[:, None] * torch.cat([-rates, rates])
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, x: Tensor) -> Tensor:
        qkv = F.linear(x, self.in_proj_weight).unflatten(-1, (3, self.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        cos, sin = self.cos[: x.shape[1]], self.sin[: x.shape[1]]
        q, k = (y * cos + y.roll(y.shape[-1] // 2, -1) * sin for y in (q, k))
        out = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out_proj(out.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.self_attn = Attention(c)
        self.linear1 = nn.Linear(c.d_model, 2 * c.d_ff, bias=False)
        self.linear2 = nn.Linear(c.d_ff, c.d_model, bias=False)
        self.norm1, self.norm2 = (nn.RMSNorm(c.d_model, c.norm_eps) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.self_attn(self.norm1(x))
        gate, up = self.linear1(self.norm2(x)).chunk(2, -1)
        return x + self.linear2(F.silu(gate) * up)


class TorchLanguageModel(nn.Module):
    def __init__(self, c: Config) -> None:
        super().__init__()
        self.embedding = nn.Embedding(c.vocab_size, c.d_model)
        self.layers = nn.Sequential(*(Layer(c) for _ in range(c.decoder_layers)))
        self.norm = nn.RMSNorm(c.d_model, c.norm_eps)
        self.generator = nn.Linear(c.d_model, c.vocab_size, bias=False)
        if c.tie != "none":
            self.generator.weight = self.embedding.weight

    def forward(self, ids: Tensor) -> Tensor:
        return self.generator(self.norm(self.layers(self.embedding(ids))))
