"""Temperature, top-k and top-p, and a GPT's forward pass with a KV cache."""

import numpy as np

import minitransformer as mt
from minitransformer.nn import functional as F

Weights = dict[str, np.ndarray]
Cache = list[tuple[np.ndarray, np.ndarray]]


def probabilities(
    logits: np.ndarray,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> np.ndarray:
    kept = np.argsort(-logits, kind="stable")[: top_k if temperature else 1]
    p = np.exp((logits[kept].astype(float) - logits.max()) / (temperature or 1))
    if top_p is not None:
        totals = p.cumsum()
        count = totals.searchsorted(top_p * totals[-1]) + 1
        kept, p = kept[:count], p[:count]
    result = np.zeros(len(logits))
    result[kept] = p / p.sum()
    return result


def forward(
    weights: Weights, heads: int, ids: list[int], cache: Cache | None = None
) -> tuple[np.ndarray, Cache]:
    def linear(name: str, x: mt.Tensor) -> mt.Tensor:
        return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: mt.Tensor) -> mt.Tensor:
        return F.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    past, new = cache[0][0].shape[1] if cache else 0, len(ids)
    x = mt.tensor(weights["tokens.weight"][ids] + weights["positions.weight"][past : past + new])
    visible = np.tri(new, past + new, past, dtype=bool)  # query i stands at position past + i
    longer: Cache = []
    for i in range(sum(name.endswith("qkv.weight") for name in weights)):
        qkv = linear(f"blocks.{i}.qkv", norm(f"blocks.{i}.norm1", x)).numpy()
        q, k, v = qkv.reshape(new, 3, heads, -1).transpose(1, 2, 0, 3)  # each (heads, new, d_k)
        if cache:
            k, v = np.concatenate([cache[i][0], k], 1), np.concatenate([cache[i][1], v], 1)
        longer.append((k, v))
        attended = F.scaled_dot_product_attention(q, k, v, visible)
        x = x + linear(f"blocks.{i}.out", attended.swapaxes(0, 1).reshape(new, -1))
        hidden = F.gelu_tanh(linear(f"blocks.{i}.up", norm(f"blocks.{i}.norm2", x)))
        x = x + linear(f"blocks.{i}.down", hidden)
    return F.linear(norm("norm", x), weights["tokens.weight"]).numpy(), longer


def generate(
    weights: Weights,
    heads: int,
    prompt: list[int],
    count: int,
    rng: np.random.Generator,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
) -> list[int]:
    written: list[int] = []
    unread, cache = prompt, None
    while len(written) < count:
        logits, cache = forward(weights, heads, unread, cache)
        p = probabilities(logits[-1], temperature, top_k, top_p)
        unread = [int(rng.choice(len(p), p=p))]
        written += unread
    return written
