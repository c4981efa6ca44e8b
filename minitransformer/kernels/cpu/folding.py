"""One cached step of a decoder layer, on plain arrays. Such a step is mostly calls and copies.

This is the only twin of more than one rule, so it is taken only for exactly the stock classes,
unedited and with no hooks. Anything else runs `TransformerDecoderLayer.forward` as written.

Attention's 1/√d_k is folded into the query's weights and, in pre-norm, each LayerNorm's gain and
shift into the product after it. The source's keys and values are stored by head.
"""

from typing import Any, NamedTuple

import numpy as np

from ... import nn
from ...autograd.tensor import Tensor, observer, paused
from . import cache as in_place
from .attention import few_queries, heads_of
from .common import averager, supported
from .layers import layer_norm

PARTS = {
    **dict.fromkeys(["self_attn", "multihead_attn"], nn.MultiheadAttention),
    **dict.fromkeys(
        ["linear1", "linear2", "self_attn.out_proj", "multihead_attn.out_proj"], nn.Linear
    ),
    **dict.fromkeys(["norm1", "norm2", "norm3"], nn.LayerNorm),
}
REPLACES = [nn.TransformerDecoderLayer, nn.MultiheadAttention, nn.Linear, nn.LayerNorm]


def decoder_layer(
    x: Any, *, layer: Any, memory: Any, mask: Any, memory_mask: Any, cache: nn.Cache | None
) -> Any:
    if cache is None:
        return NotImplemented
    if layer not in cache.kernels:  # decided once, since the two ways store the source differently
        takes = is_stock(layer) and is_a_step(x, memory, mask, memory_mask, layer)
        cache.kernels[layer] = takes and FoldedLayer(layer)
    if not cache.kernels[layer]:
        return NotImplemented
    return Tensor(cache.kernels[layer].step(x.data, memory.data, mask, memory_mask, cache))


def is_stock(layer: Any) -> bool:
    found = {name: type(x) for name, x in layer.members() if isinstance(x, nn.Module)}
    if type(layer) is not nn.TransformerDecoderLayer or found != PARTS:
        return False
    for module in layer.modules():  # an instance may hide a method of its class
        hidden = (callable(getattr(type(module), name, None)) for name in vars(module))
        if module.training or module.forward_hooks or any(hidden):
            return False
    weights = [x.data for x in layer.parameters()]
    return layer.activation == "relu" and len(weights) == 18 and supported(*weights)


def is_a_step(x: Any, memory: Any, mask: Any, memory_mask: Any, layer: Any) -> bool:
    """With no graph and no observer, and with the masks that `Transformer.decode` makes."""
    return (
        paused.get() >= 0
        and not observer.get()
        and type(x) is type(memory) is Tensor
        and supported(x.data, memory.data, layer.linear1.weight.data)
        and x.shape[2:] == memory.shape[2:] == (layer.self_attn.embed_dim,)
        and x.shape[1] == 1
        and isinstance(mask, nn.Mask)
        and all(type(m) is np.ndarray and m.ndim == 4 for m in (mask.array, memory_mask))
    )


class Affine(NamedTuple):
    weight: np.ndarray  # (in, out)
    bias: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y = x @ self.weight
        y += self.bias
        return y


class FoldedLayer:
    """Sublayers 0, 1 and 2 are self-attention, attention to the source, and feed-forward."""

    def __init__(self, layer: Any) -> None:
        self.own, self.other = own, other = layer.self_attn, layer.multihead_attn
        self.norms, self.norm_first = (layer.norm1, layer.norm2, layer.norm3), layer.norm_first
        d, weight, bias = own.embed_dim, other.in_proj_weight.data, other.in_proj_bias.data
        self.source_kv = Affine(weight[d:].T, bias[d:])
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

    def step(self, x: Any, memory: Any, mask: nn.Mask, memory_mask: Any, cache: nn.Cache) -> Any:
        shape, d = x.shape, x.shape[2]
        if self not in cache.source:
            kv = self.source_kv(memory.reshape(-1, d)).reshape(len(memory), -1, 2 * d)
            cache.source[self] = np.ascontiguousarray(heads_of(kv, self.other.num_heads))

        x = x.reshape(-1, d)
        qkv = self.qkv(self.enter(x, 0)).reshape(*shape[:2], -1)
        past = cache.past[self.own] = in_place.append(qkv[..., d:], past=cache.past.get(self.own))
        x = self.leave(x, few_queries(qkv[..., :d], heads_of(past, self.own.num_heads), mask), 0)
        q = self.source_q(self.enter(x, 1)).reshape(len(memory), -1, d)
        x = self.leave(x, few_queries(q, cache.source[self], nn.Mask(memory_mask)), 1)
        hidden = self.widen(self.enter(x, 2))
        return self.leave(x, np.maximum(hidden, self.zeros, out=hidden), 2).reshape(shape)
