"""One rule for each layer, with its pullback derived by hand.

The engine could derive these from the primitives, and the tests check that it agrees.
A hand-derived pullback is shorter, keeps fewer arrays, and shows why the gradient is what
it is. In the docstrings, dx is the gradient of the loss with respect to x.
"""

import math

import numpy as np

from ..autograd import rules
from ..autograd.rules import Result
from ..support import half, streams
from ..support.backend import Array, device_of, namespace, on_device_of, scatter_add, zero_unless
from .activations import gelu, gelu_tanh, silu
from .masks import Mask


@half.reads_weights
def linear(x: Array, weight: Array, bias: Array | None) -> Result:
    """y = x·Wᵀ + b, so dx = dy·W and dW = dyᵀ·x. Every token shares b, so db = Σ dy."""
    shape = x.shape
    x = x.reshape(math.prod(shape[:-1]), shape[-1])  # (tokens, in)
    y = x @ weight.T if bias is None else x @ weight.T + bias

    def pullback(grad: Array) -> tuple[Array, ...]:
        dy = grad.reshape(len(x), len(weight))  # (tokens, out)
        return (dy @ weight).reshape(shape), dy.T @ x, dy.sum(axis=0)

    return y.reshape(*shape[:-1], len(weight)), pullback


@half.exact
@half.reads_weights
def embedding(weight: Array, *, ids: Array, padding_idx: int | None) -> Result:
    """y = W[ids]. Each row of W collects the gradient of every place that read it."""

    def pullback(grad: Array) -> tuple[Array]:
        if padding_idx is not None:
            grad = np.where((ids != padding_idx)[..., None], grad, 0)
        return (scatter_add(grad, (ids,), weight.shape),)

    return weight[ids], pullback


def softmax(x: Array, *, axis: int) -> Result:
    """pᵢ = exp(xᵢ) / Σ exp(xⱼ). As ∂pᵢ/∂xⱼ = pᵢ(δᵢⱼ − pⱼ), dx = p·(dp − Σ p·dp)."""
    exps = np.exp(x - x.max(axis=axis, keepdims=True))  # the shift cancels, and stops overflow
    p = exps / exps.sum(axis=axis, keepdims=True)
    return p, lambda grad: (p * (grad - (p * grad).sum(axis=axis, keepdims=True)),)


def log_softmax(x: Array, *, axis: int) -> Result:
    """yᵢ = xᵢ − log Σ exp(xⱼ). As ∂yᵢ/∂xⱼ = δᵢⱼ − pⱼ, dx = dy − p·Σ dy."""
    shifted = x - x.max(axis=axis, keepdims=True)
    y = shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return y, lambda grad: (grad - np.exp(y) * grad.sum(axis=axis, keepdims=True),)


@half.reads_weights
def layer_norm(x: Array, weight: Array, bias: Array, *, eps: float) -> Result:
    """y = n·w + b, where n = (x − μ) / σ and σ = √(variance + ε).

    x reaches n by three roads: directly, through μ, and through σ. With dn = dy·w they
    give the three terms of dx = (dn − mean(dn) − n·mean(dn·n)) / σ.
    """
    centred = x - x.mean(axis=-1, keepdims=True)
    sigma = np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + eps)
    n = centred / sigma

    def pullback(grad: Array) -> tuple[Array, ...]:
        dn = grad * weight
        through_mean = dn.mean(axis=-1, keepdims=True)
        through_sigma = n * (dn * n).mean(axis=-1, keepdims=True)
        return (dn - through_mean - through_sigma) / sigma, grad * n, grad

    return n * weight + bias, pullback


@half.reads_weights
def rms_norm(x: Array, weight: Array, *, eps: float) -> Result:
    """y = n·w, where n = x / r and r = √(mean(x²) + ε): LayerNorm with no mean and no bias.

    x reaches n directly and through r. With dn = dy·w, dx = (dn − n·mean(dn·n)) / r.
    """
    r = np.sqrt((x * x).mean(axis=-1, keepdims=True) + eps)
    n = x / r

    def pullback(grad: Array) -> tuple[Array, ...]:
        dn = grad * weight
        return (dn - n * (dn * n).mean(axis=-1, keepdims=True)) / r, grad * n

    return n * weight, pullback


def dropout(x: Array, *, rate: float, seed: int) -> Result:
    """y = x·keep / (1 − rate). The gradient passes through the same mask."""
    if rate == 0:
        return x, lambda grad: (grad,)
    keep, scale = streams.keep_mask(seed, rate, x.shape, device_of(x)), streams.keep_scale(rate)
    return x * keep * scale, lambda grad: (zero_unless(keep, grad) * scale,)


def add_dropout(x: Array, y: Array, *, rate: float, seed: int) -> Result:
    """The residual connection, x + dropout(y). The gradient reaches x untouched."""
    dropped, pullback = dropout(y, rate=rate, seed=seed)
    return x + dropped, lambda grad: (grad, *pullback(grad))


ACTIVATIONS = {"relu": rules.relu, "gelu_tanh": gelu_tanh, "gelu": gelu, "silu": silu}


def activation(x: Array, *, kind: str, rate: float, seed: int) -> Result:
    """dropout(f(x)). Pullbacks compose in the opposite order: that is the chain rule."""
    active, pull_active = ACTIVATIONS[kind](x)
    y, pull_dropout = dropout(active, rate=rate, seed=seed)
    return y, lambda grad: pull_active(*pull_dropout(grad))


def attention_weights(q: Array, k: Array, mask: Mask) -> Array:
    """softmax(Q·Kᵀ/√d_k + mask), with zeros for a query that sees no key."""
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(q.shape[-1])  # (..., queries, keys)
    scores = scores + mask.bias(scores)
    return softmax_or_zeros(scores)


def softmax_or_zeros(scores: Array) -> Array:
    return masked_softmax(scores)[0] if scores.size else scores


def masked_softmax(scores: Array) -> Result:
    """A row of nothing but −∞ has no softmax. It gets zeros, in place of NaN."""
    blind = (scores == -np.inf).all(axis=-1, keepdims=True)
    p, pullback = softmax(np.where(blind, 0, scores), axis=-1)
    return np.where(blind, 0, p), lambda grad: pullback(np.where(blind, 0, grad))


def attention(q: Array, k: Array, v: Array, *, mask: Mask, rate: float, seed: int) -> Result:
    """O = P·V, where P = softmax(S) and S = Q·Kᵀ/√d_k + mask.

    Backward is the matmul rule, the softmax rule, and the matmul rule again:
    dV = Pᵀ·dO and dP = dO·Vᵀ; dS = P·(dP − Σ P·dP); dQ = dS·K/√d_k and dK = dSᵀ·Q/√d_k.
    A hidden key has P = 0, so it gets no gradient, and the mask is not needed again.
    """
    weights = attention_weights(q, k, mask)
    dropped, pull_dropout = dropout(weights, rate=rate, seed=seed)

    def pullback(grad: Array) -> tuple[Array, ...]:
        dv = dropped.swapaxes(-1, -2) @ grad
        (dp,) = pull_dropout(grad @ v.swapaxes(-1, -2))
        ds = weights * (dp - (weights * dp).sum(axis=-1, keepdims=True))
        ds = ds / math.sqrt(q.shape[-1])
        return ds @ k, ds.swapaxes(-1, -2) @ q, dv

    return dropped @ v, pullback


def split_heads(x: Array, heads: int) -> Array:
    """(batch, length, heads·d_k) to (batch, heads, length, d_k)."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    """(batch, heads, length, d_k) to (batch, length, heads·d_k)."""
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


class SmoothedTarget:
    """t is 1 − ε for the right token and 0 for padding, and the others share ε evenly."""

    def __init__(self, ids: np.ndarray, vocab_size: int, smoothing: float, pad_id: int | None):
        others = vocab_size - (1 if pad_id is None else 2)
        self.ids = ids  # (tokens,), on the host
        self.pad_id = -1 if pad_id is None else pad_id
        self.right, self.wrong = 1 - smoothing, smoothing / max(others, 1)
        self.entropy = -x_log_x(self.right) - others * x_log_x(self.wrong)
        self.tokens = max(int((ids != self.pad_id).sum()), 1)  # what the mean divides by

    def dense(self, like: Array) -> Array:
        """t itself: (tokens, vocabulary)."""
        t = namespace(device_of(like)).full(like.shape, self.wrong, like.dtype)
        if self.pad_id >= 0:
            t[:, self.pad_id] = 0
        t[np.arange(len(t)), self.ids] = self.right
        return t

    def dot(self, log_p: Array) -> Array:
        """Σ t·log p for each row. It leaves out the terms where t is 0, as log p may be −∞."""
        total = (self.right - self.wrong) * log_p[np.arange(len(log_p)), self.ids]
        if self.wrong:
            before, after = log_p[:, : max(self.pad_id, 0)], log_p[:, self.pad_id + 1 :]
            total = total + self.wrong * (before.sum(axis=-1) + after.sum(axis=-1))
        return total

    def without_padding(self, rows: Array) -> Array:
        """Zero the rows whose target is padding. Multiplying by 0 would let a NaN through."""
        real = (self.ids != self.pad_id).reshape(-1, *[1] * (rows.ndim - 1))
        return rows if real.all() else np.where(on_device_of(rows, real), rows, 0)


def x_log_x(x: float) -> float:
    return x * math.log(x) if x else 0.0


@half.stays_wide
def label_smoothed_kl(logits: Array, *, target: SmoothedTarget) -> Result:
    """KL(t ‖ p) = Σ t·log t − Σ t·log p, averaged over the tokens that are not padding.

    The first sum is a constant, minus t's entropy. Since Σ t = 1, the log-softmax rule
    collapses to dlogits = p − t.
    """
    log_p, _ = log_softmax(logits, axis=-1)  # (tokens, vocabulary)
    losses = target.without_padding(-target.entropy - target.dot(log_p))  # (tokens,)

    def pullback(grad: Array) -> tuple[Array]:
        p_minus_t = np.exp(log_p) - target.dense(log_p)
        return (target.without_padding(p_minus_t) * (grad / target.tokens),)

    return losses.sum() / target.tokens, pullback


# A first reading can stop here.


@half.reads_weights
def frozen_linear(x: Array, weight: Array, bias: Array | None) -> Result:
    """`linear`, where only x needs a gradient. That halves the work of backward."""
    return linear(x, weight, bias)[0], lambda grad: (linear(grad, weight.T, None)[0], None, None)
