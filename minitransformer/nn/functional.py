"""The layers as functions on Tensors. Each checks its inputs and applies a rule from rules.py."""

import math
from typing import Any

import numpy as np

from ..autograd.habits import with_pointers
from ..autograd.tensor import Tensor, apply
from ..support import backend, streams
from . import checks, rules, shortcuts
from .more_functions import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    leaky_relu,
    logsumexp,
    mse_loss,
    rms_norm,
    softplus,
)
from .smoothing import SmoothedTarget

__all__ = [
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "gelu_tanh",
    "label_smoothed_kl",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "mse_loss",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
    "softmax",
    "softplus",
]


def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """x·Wᵀ + b, for a weight of shape (out, in)."""
    return shortcuts.apply_linear(*checks.linear(x, weight, bias))  # which applies rules.linear


def embedding(ids: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `ids` name. Row `padding_idx` gets no gradient."""
    (weight,) = checks.floats("embedding", weight)
    checks.shape("embedding: the weight", weight, "vocabulary", "features")
    size = len(weight)
    if padding_idx is not None:
        checks.expect(-size <= padding_idx < size, f"no row {padding_idx} among {size} to pad with")
        padding_idx %= size
    ids = backend.on_device_of(weight, checks.ids("embedding", ids, size))
    return apply(rules.embedding, weight, ids=ids, padding_idx=padding_idx)


@with_pointers
def softmax(x: Any, axis: int = -1) -> Tensor:
    """Probabilities along `axis`."""
    (x,) = checks.floats("softmax", x)
    return apply(rules.softmax, x, axis=axis) if x.size else x


@with_pointers
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """Log-probabilities along `axis`."""
    (x,) = checks.floats("log_softmax", x)
    return apply(rules.log_softmax, x, axis=axis) if x.size else x


def layer_norm(x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Tensor:
    """Give the last axis mean 0 and variance 1, then scale and shift it."""
    bias = np.zeros_like(weight) if bias is None else bias
    return apply(rules.layer_norm, *checks.norm("layer_norm", x, weight, bias), eps=float(eps))


def dropout(x: Any, p: float, training: bool = True) -> Tensor:
    """While training, zero each element with probability p, and scale up the rest."""
    (x,) = checks.floats("dropout", x)
    options = dropout_options(p, training)
    return apply(rules.dropout, x, **options) if options["rate"] else x


def add_dropout(x: Tensor, y: Tensor, p: float, training: bool = True) -> Tensor:
    return apply(
        rules.add_dropout, *checks.floats("residual", x, y), **dropout_options(p, training)
    )


def activation(x: Any, kind: Any, p: float = 0.0, training: bool = True) -> Tensor:
    """dropout(f(x)), for a function f or the name of one of ours."""
    if callable(kind):
        return dropout(kind(x), p, training)
    return apply(
        rules.activation, *checks.floats(kind, x), kind=kind, **dropout_options(p, training)
    )


def relu(x: Any) -> Tensor:
    """max(x, 0)."""
    return activation(x, "relu")


def gelu_tanh(x: Any) -> Tensor:
    """GELU in its tanh form: PyTorch's `gelu(x, approximate="tanh")`."""
    return activation(x, "gelu_tanh")


def gelu(x: Any, approximate: str = "none") -> Tensor:
    """x·Φ(x), where Φ is the normal distribution's CDF."""
    return activation(x, checks.gelu_kind(approximate))


def silu(x: Any) -> Tensor:
    """x·sigmoid(x)."""
    return activation(x, "silu")


def scaled_dot_product_attention(
    q: Any, k: Any, v: Any, mask: Any = None, dropout_p: float = 0.0, scale: float | None = None
) -> Tensor:
    """softmax(Q·Kᵀ/√d_k + mask)·V, for shapes (..., length, d_k). `scale` replaces 1/√d_k."""
    q, k, v = checks.floats("attention", q, k, v)
    checks.shape("attention: q", q, "...", "queries", "d_k")
    checks.shape("attention: k", k, "...", "keys", q.shape[-1])
    checks.shape("attention: v", v, "...", k.shape[-2], "d_v")
    batch = np.broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
    if not q.shape[:-2] == k.shape[:-2] == v.shape[:-2]:
        q, k, v = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (q, k, v))
    mask = checks.mask(mask, (*batch, q.shape[-2], k.shape[-2]), q)
    q = q if scale is None else q * (scale * math.sqrt(q.shape[-1]))
    if isinstance(mask.array, Tensor):  # it needs a gradient, so its sum must be in the graph
        scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
        scores = scores + mask.bias(slice(0, q.shape[-2]), slice(0, k.shape[-2]), scores)
        return dropout(apply(rules.masked_softmax, scores), dropout_p) @ v
    return apply(rules.attention, q, k, v, mask=mask, **dropout_options(dropout_p))


def multi_head_attention(*packed: Tensor, heads: int, mask: Any = None, p: float = 0.0) -> Tensor:
    first, last = packed[0], packed[-1]
    mask = checks.mask(mask, (len(first), heads, first.shape[1], last.shape[1]), first, True)
    if isinstance(mask.array, Tensor):
        q, k, v = rules.unpack(packed, heads)
        return rules.merge_heads(scaled_dot_product_attention(q, k, v, mask, p))
    return apply(rules.multi_head_attention, *packed, heads=heads, mask=mask, **dropout_options(p))


def label_smoothed_kl(
    logits: Any, targets: Any, smoothing: float = 0.1, pad_id: int | None = 0
) -> Tensor:
    """Mean KL(smoothed target ‖ prediction) over the targets that are not padding.

    Give `pad_id=None` where no class stands for padding.
    """
    if isinstance(logits, shortcuts.Postponed):
        return linear_kl(*logits.factors, targets, smoothing, pad_id)
    (logits,) = checks.floats("label_smoothed_kl", logits)
    checks.shape("label_smoothed_kl: the logits", logits, "...", "vocabulary")
    size = logits.shape[-1]
    target = smoothed(targets, logits.shape[:-1], size, smoothing, pad_id)
    return apply(rules.label_smoothed_kl, logits.reshape(-1, size), target=target)


def linear_kl(
    x: Tensor, weight: Tensor, targets: Any, smoothing: float, pad_id: int | None
) -> Tensor:
    target = smoothed(targets, x.shape[:-1], len(weight), smoothing, pad_id)
    return apply(rules.linear_kl, x.reshape(-1, x.shape[-1]), weight, target=target)


def smoothed(
    targets: Any, shape: tuple[int, ...], size: int, smoothing: float, pad_id: int | None
) -> SmoothedTarget:
    ids = checks.ids("targets", targets, size)
    checks.expect(ids.shape == shape, f"targets must have shape {shape}, not {ids.shape}")
    checks.expect(pad_id is None or 0 <= pad_id < size, f"pad_id {pad_id} is not among {size} ids")
    return SmoothedTarget(ids.reshape(-1), size, checks.rate("smoothing", smoothing), pad_id)


def dropout_options(p: float, training: bool = True) -> dict[str, Any]:
    """The options of a rule with dropout: its rate, and a fresh seed for its mask."""
    p = checks.rate("the dropout rate", p) * training
    return {"rate": p, "seed": streams.new_seed(p)}
