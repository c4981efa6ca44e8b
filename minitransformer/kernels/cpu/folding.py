"""A decoder layer for inference, with all that is linear folded into its matrices.

Attention's 1/√d_k goes into the query's weights. In pre-norm, a LayerNorm's gain and shift go
into the product after it. And since only LayerNorms read the residual stream there, its mean
does not matter: if each sublayer writes a centred output, the norm has only to divide.
"""

from typing import Any, NamedTuple

import numpy as np

from .layers import layer_norm


class Affine(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        y = x @ self.weight.T
        y += self.bias
        return y


def centred(x: np.ndarray, axis: int = 0) -> np.ndarray:
    return x - x.mean(axis=axis, keepdims=True)


def normalise(x: np.ndarray, norm: Any) -> np.ndarray:
    return layer_norm(x, norm.weight.data, norm.bias.data, eps=norm.eps)[0]


class FoldedLayer:
    """Sublayers 0, 1 and 2 are self-attention, attention to the source, and feed-forward."""

    def __init__(self, layer: Any) -> None:
        own, source, d = layer.self_attn, layer.multihead_attn, layer.self_attn.embed_dim
        self.norms, self.norm_first = (layer.norm1, layer.norm2, layer.norm3), layer.norm_first
        dtype = own.in_proj_weight.dtype
        scale = np.where(np.arange(3 * d) < d, (d // own.num_heads) ** -0.5, 1).astype(dtype)
        self.zeros = np.zeros(len(layer.linear1.bias), dtype)

        weight, bias = source.in_proj_weight.data, source.in_proj_bias.data
        self.source_kv = Affine(weight[d:], bias[d:])
        self.source_q = self.reading(1, weight[:d], bias[:d], scale[:d])
        self.qkv = self.reading(0, own.in_proj_weight.data, own.in_proj_bias.data, scale)
        self.widen = self.reading(
            2, layer.linear1.weight.data, layer.linear1.bias.data, self.zeros + 1
        )
        writers = (own.out_proj, source.out_proj, layer.linear2)
        self.writing = [Affine(x.weight.data, x.bias.data) for x in writers]
        if self.norm_first:
            self.writing = [Affine(*map(centred, x)) for x in self.writing]

    def reading(self, i: int, weight: np.ndarray, bias: np.ndarray, scale: np.ndarray) -> Affine:
        weight, bias = weight * scale[:, None], bias * scale
        if self.norm_first:
            bias += weight @ self.norms[i].bias.data
            weight *= (
                self.norms[i].weight.data * weight.shape[1] ** 0.5
            )  # `enter` omits the mean's d
        return Affine(weight, bias)

    def enter(self, x: np.ndarray, i: int) -> np.ndarray:
        if not self.norm_first:
            return x
        return x * ((np.vecdot(x, x) + self.norms[i].eps * x.shape[1]) ** -0.5)[:, None]

    def leave(self, x: np.ndarray, y: np.ndarray, i: int) -> np.ndarray:
        y = self.writing[i](y)
        y += x
        return y if self.norm_first else normalise(y, self.norms[i])
