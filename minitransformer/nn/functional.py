"""The layers as functions on Tensors. Each checks its inputs and applies a rule from rules.py."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..autograd.functions import where
from ..autograd.habits import missing_attribute, with_hints
from ..autograd.tensor import Axis, Tensor, apply, axes_of
from ..support import backend, streams
from ..support.backend import narrow, widen
from . import checks, rules
from .losses import binary_cross_entropy_with_logits, cross_entropy, kl_div, mse_loss, nll_loss
from .mask_forms import as_mask

__all__ = [
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "dropout",
    "embedding",
    "gelu",
    "gelu_tanh",
    "kl_div",
    "label_smoothed_kl",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsumexp",
    "mse_loss",
    "nll_loss",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "silu",
    "softmax",
    "softplus",
]


def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """x·Wᵀ + b, for a weight of shape (out, in)."""
    x, weight, bias = checks.linear(x, weight, bias)
    # Both rules give the same numbers. The frozen one skips gradients that nobody wants.
    is_frozen = x.node and not (weight.node or (bias is not None and bias.node))
    return apply(rules.frozen_linear if is_frozen else rules.linear, x, weight, bias)


def embedding(ids: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` that `ids` name. Row `padding_idx` gets no gradient."""
    (weight,) = checks.floats("embedding", weight)
    checks.shape("embedding: the weight", weight, "vocabulary", "features")
    size = len(weight)
    padding_idx = checks.padding_row(padding_idx, size)
    ids = backend.on_device_of(weight, checks.ids("embedding", ids, size))
    return apply(rules.embedding, weight, ids=ids, padding_idx=padding_idx)


@with_hints
def softmax(x: Any, axis: int = -1) -> Tensor:
    """Probabilities along `axis`."""
    (x,) = checks.floats("softmax", x)
    return apply(rules.softmax, x, axis=axis) if x.size else x


@with_hints
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """Log-probabilities along `axis`."""
    (x,) = checks.floats("log_softmax", x)
    return apply(rules.log_softmax, x, axis=axis) if x.size else x


@with_hints
def logsumexp(x: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """log Σ exp(x). Taking out the largest x stops overflow, and changes no value or gradient."""
    (x,) = checks.floats("logsumexp", x)
    wide, axes = widen(x), axes_of(x, axis if x.ndim else None)
    top = wide.detach().max(axes, True) if x.size else wide.detach().sum(axes, True)
    top = where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore"):  # of nothing but −∞, it is −∞
        total = (wide - top).exp().sum(axes, keepdims).log()
    return narrow(total + top.reshape(total.shape), x)


def layer_norm(x: Any, weight: Any, bias: Any, eps: float = 1e-5) -> Tensor:
    """Give the last axis mean 0 and variance 1, then scale and shift it."""
    bias = np.zeros_like(weight) if bias is None else bias
    eps = checks.at_least_zero("eps", eps)
    return apply(rules.layer_norm, *checks.norm("layer_norm", x, weight, bias), eps=eps)


def rms_norm(x: Any, weight: Any, eps: float = 1e-6) -> Tensor:
    """Give the last axis a root mean square of 1, then scale it."""
    eps = checks.at_least_zero("eps", eps)
    return apply(rules.rms_norm, *checks.norm("rms_norm", x, weight), eps=eps)


def dropout(x: Any, p: float, training: bool = True) -> Tensor:
    """While training, zero each element with probability p, and scale up the rest."""
    (x,) = checks.floats("dropout", x)
    options = dropout_options(p, training)
    return apply(rules.dropout, x, **options) if options["rate"] else x


def add_dropout(x: Tensor, y: Tensor, p: float, training: bool = True) -> Tensor:
    """x + dropout(y): a residual connection."""
    options = dropout_options(p, training)
    return apply(rules.add_dropout, *checks.floats("residual", x, y), **options)


def activation(x: Any, kind: Any, p: float = 0.0, training: bool = True) -> Tensor:
    """dropout(f(x)), for a function f or the name of one of ours."""
    if callable(kind):
        return dropout(kind(x), p, training)
    options = dropout_options(p, training)
    return apply(rules.activation, *checks.floats(kind, x), kind=kind, **options)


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


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Tensor:
    """x where it is positive, and a small multiple of it elsewhere."""
    (x,) = checks.floats("leaky_relu", x)
    return where(x > 0, x, x * negative_slope)


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(βx)) / β: a smooth ReLU. Where βx is past the threshold, it is x."""
    (x,) = checks.floats("softplus", x)
    checks.expect(beta, "softplus divides by beta, which must not be 0")
    return where(x * beta > threshold, x, np.logaddexp(x * beta, 0) / beta)


@with_hints
def scaled_dot_product_attention(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    dropout_p: float = 0.0,
    scale: float | None = None,
    *,
    is_causal: bool = False,
) -> Tensor:
    """softmax(Q·Kᵀ/√d_k + mask)·V, for shapes (..., length, d_k). `scale` replaces 1/√d_k."""
    checks.expect(not isinstance(scale, bool | np.bool_), "scale is a number; write is_causal=")
    q, k, v = checks.attention(q, k, v)
    mask = as_mask(mask, (*q.shape[:-1], k.shape[-2]), q)
    mask = replace(mask, after=0) if is_causal else mask
    q = q if scale is None else q * (scale * math.sqrt(q.shape[-1]))
    if isinstance(mask.array, Tensor):  # it needs a gradient, so its sum must be in the graph
        return dropout(weights_in_graph(q, k, mask), dropout_p) @ v
    return apply(rules.attention, q, k, v, mask=mask, **dropout_options(dropout_p))


def label_smoothed_kl(
    logits: Any, targets: Any, smoothing: float = 0.1, pad_id: int | None = 0
) -> Tensor:
    """Mean KL(smoothed target ‖ prediction) over the targets that are not padding.

    Give `pad_id=None` where no class stands for padding.
    """
    (logits,) = checks.floats("label_smoothed_kl", logits)
    checks.shape("label_smoothed_kl: the logits", logits, "...", "vocabulary")
    size = logits.shape[-1]
    ids, smoothing = (
        checks.targets(targets, logits.shape),
        checks.smoothing(smoothing, size, pad_id),
    )
    target = rules.SmoothedTarget(ids, size, smoothing, pad_id)
    return apply(rules.label_smoothed_kl, logits.reshape(-1, size), target=target)


def weights_in_graph(q: Tensor, k: Tensor, mask: Any) -> Tensor:
    """Attention's weights as a Tensor: (..., queries, keys)."""
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])
    scores = scores + mask.bias(scores)
    return apply(rules.masked_softmax, scores) if scores.size else scores


def dropout_options(p: float, training: bool = True) -> dict[str, Any]:
    """The options of a rule with dropout: its rate, and a fresh seed for its mask."""
    p = checks.rate("the dropout rate", p) * training
    return {"rate": p, "seed": streams.new_seed(p)}


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        return missing_attribute(__name__, name)
