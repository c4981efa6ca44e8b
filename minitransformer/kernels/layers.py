"""Kernels for a layer's `forward`, for either device."""

import functools
from typing import Any

import numpy as np

from .. import nn
from ..autograd.rules import Result
from ..autograd.tensor import Tensor, apply
from ..nn import checks, llama, rules
from ..nn import functional as F
from ..nn.attention import is_watched
from ..nn.mask_forms import as_mask
from ..nn.module import is_built_in
from ..support.backend import Array, on_device_of
from . import cpu
from .cpu.common import supported


def linear_layer(layer: nn.Linear, x: Any) -> Any:
    return linear(Tensor(x) if type(x) is np.ndarray else x, layer.weight, layer.bias)


def linear(x: Any, weight: Any, bias: Any) -> Tensor:
    """`F.linear`. On the CPU, the gradient of data or of a frozen weight is never computed."""
    if isinstance(x, Tensor) and isinstance(weight, Tensor) and isinstance(bias, Tensor | None):
        shape, b = weight.data.shape, None if bias is None else bias.data
        fits = shape[1:] == x.data.shape[-1:] and (b is None or b.shape == shape[:1])
        if fits and supported(x.data, weight.data, b) and (kernel := cpu.KERNELS.get("linear")):
            return apply(kernel, x, weight, bias, wanted=(bool(x.node), bool(weight.node)))
    return F.linear(x, weight, bias)


def packed_attention(
    layer: Any, query: Any, key: Any = None, value: Any = None, mask: Any = None, cache: Any = None
) -> Any:
    """One product makes Q, K and V side by side, and a kernel reads the heads where they lie."""
    is_grouped, d = type(layer) is llama.GroupedAttention, layer.embed_dim
    is_usual = key is None and value is None and getattr(mask, "positions", None) is None
    if not is_built_in(layer) or is_watched(layer.pattern):
        return NotImplemented
    if (is_grouped and not is_usual) or not isinstance(cache, nn.Cache | None):
        return NotImplemented
    if key is None and value is None and type(query) is Tensor and query.shape[2:] == (d,):
        key = value = query
    else:
        query, key, value = checks.attention_inputs(query, key, value, d)
    heads, weight, bias = layer.num_heads, layer.in_proj_weight, layer.in_proj_bias
    array = mask.array if isinstance(mask, nn.Mask) else mask
    packs = key is query if cache else len(weight) == 3 * d
    if not packs or key is not value or getattr(array, "requires_grad", False):
        return NotImplemented

    if key is query:
        packed = [linear(query, weight, bias)]
    else:
        biases = (None, None) if bias is None else (bias[:d], bias[d:])
        packed = [linear(query, weight[:d], biases[0]), linear(key, weight[d:], biases[1])]
    if is_grouped and layer.rotary_base:
        cos, sin = on_device_of(weight, turns_for(layer, layer.tokens_in(cache), query.shape[1]))
        packed = [apply(llama.rotate, packed[0], cos=cos, sin=sin, d_k=layer.d_k)]
    options = F.dropout_options(layer.dropout, layer.training)
    if cache:
        return layer.out_proj(attend_to_cache(layer, packed[0], mask, cache, options))
    mask = as_mask(mask, (len(query), heads, query.shape[1], key.shape[1]), query, True)
    return layer.out_proj(apply(multi_head_attention, *packed, heads=heads, mask=mask, **options))


def turns_for(layer: Any, start: int, length: int) -> Array:
    """From a table of whole runs of 64 positions, so that each new token needs no new table."""
    first, stop = start // 64 * 64, -(-(start + length) // 64) * 64
    heads = layer.num_heads + layer.kv_heads, layer.kv_heads
    table = packed_turns(first, stop, layer.d_k, layer.rotary_base, *heads)
    return table[:, start - first : start - first + length]


@functools.lru_cache(maxsize=4)  # every layer asks for the same
def packed_turns(start: int, stop: int, d_k: int, base: float, heads: int, still: int) -> Array:
    """`llama.turns` for the heads of Q and K, and then for those of V, which do not turn."""
    turning, resting = (llama.turns(np.arange(start, stop) * x, d_k, base) for x in (1, 0))
    return np.concatenate([turning] * heads + [resting] * still, axis=2)


def attend_to_cache(layer: Any, qkv: Tensor, mask: Any, cache: nn.Cache, options: Any) -> Tensor:
    """With no graph to record, the heads are rearranged as plain arrays."""
    checks.expect(not qkv.node, "a cache keeps no gradients; use it under mt.no_grad()")
    heads, kv_heads = layer.num_heads, getattr(layer, "kv_heads", layer.num_heads)
    split = rules.split_heads(qkv.data, heads + 2 * kv_heads)
    q, k, v = map(Tensor, (split[:, :heads], split[:, heads:-kv_heads], split[:, -kv_heads:]))
    k, v = cache.extend(layer, k, v)
    if kv_heads < heads:
        k, v = (Tensor(layer.for_every_head(x.data)) for x in (k, v))
    mask = as_mask(mask, (*q.shape[:-1], k.shape[-2]), q, in_layer=True)
    return Tensor(rules.merge_heads(apply(rules.attention, q, k, v, mask=mask, **options).data))


def multi_head_attention(
    *packed: Array, heads: int, mask: nn.Mask, rate: float, seed: int
) -> Result:
    """Attention in each head, for `packed` as (QKV,) or (Q, KV). Each device has a kernel for it.

    Heads only rearrange elements, so the pullback rearranges the gradients the other way.
    """
    d = sum(x.shape[-1] for x in packed) // 3
    parts = [x[..., i : i + d] for x in packed for i in range(0, x.shape[-1], d)]
    q, k, v = (rules.split_heads(x, heads) for x in parts)
    out, pull_attention = rules.attention(q, k, v, mask=mask, rate=rate, seed=seed)

    def pullback(grad: Array) -> tuple[Array, ...]:
        dq, dk, dv = map(rules.merge_heads, pull_attention(rules.split_heads(grad, heads)))
        groups = [(dq, dk, dv)] if len(packed) == 1 else [(dq,), (dk, dv)]
        return tuple(np.concatenate(group, axis=-1) for group in groups)

    return rules.merge_heads(out), pullback
