"""The losses that the paper does not use. They have PyTorch's values."""

import math
from typing import Any

import numpy as np

from ..autograd.habits import with_hints
from ..autograd.rules import Result
from ..autograd.tensor import Tensor, apply, operands, raw
from ..support import backend
from ..support.backend import Array, narrow, on_device_of, widen
from ..support.errors import InputError
from . import checks, rules


@with_hints
def cross_entropy(
    logits: Any,
    targets: Any,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """−log p of the right class. Classes are on the last axis. Targets are ids or probabilities."""
    (logits,) = checks.floats("cross_entropy", logits)
    checks.expect(logits.ndim, "cross_entropy: the logits must have an axis of classes")
    is_an_id = isinstance(ignore_index, int | np.integer | None)
    checks.expect(is_an_id, "cross_entropy's third argument is ignore_index, not class weights")
    size, smoothing = logits.shape[-1], checks.rate("label_smoothing", label_smoothing)
    given = raw(targets) if hasattr(targets, "dtype") else np.asarray(targets)
    if backend.is_float(given.dtype) and given.shape == logits.shape:
        log_p = apply(rules.log_softmax, widen(logits), axis=-1)
        target = as_target(log_p, targets) * (1 - smoothing) + smoothing / size
        return narrow(reduced(-(target * log_p).sum(-1), reduction), logits)

    given = backend.to_numpy(given)
    counted = given != ignore_index
    ids = checks.targets(np.where(counted, given, 0), logits.shape)
    count = np.count_nonzero(counted) if checks.reduction(reduction) == "mean" else 1
    x = widen(logits if logits.ndim == 2 else logits.reshape(ids.size, size))
    weights = (counted.reshape(-1) / max(count, 1)).astype(x.dtype)
    ids, weights = on_device_of(x.data, ids), on_device_of(x.data, weights)
    options = {"ids": ids, "weights": weights, "smoothing": smoothing}
    loss = apply(weighted_cross_entropy, x, **options, summed=reduction != "none")
    loss = loss.reshape(logits.shape[:-1]) if reduction == "none" else loss
    return narrow(loss if count else loss + math.nan, logits)  # PyTorch's mean of nothing


def weighted_cross_entropy(
    logits: Array, *, ids: Array, weights: Array, smoothing: float, summed: bool
) -> Result:
    """Each row's −Σ t·log p, times its weight. t is 1 − ε at the row's id, plus ε / V everywhere.

    As Σ t = 1, dlogits = p − t. A row of weight 0 counts for nothing, even if it is not finite.
    """
    size, xp = logits.shape[1], backend.namespace(backend.device_of(ids))
    log_p, _ = rules.log_softmax(logits, axis=1)
    losses = (smoothing - 1) * log_p[xp.arange(len(ids)), ids]
    losses = losses - smoothing * log_p.mean(axis=1) if smoothing else losses

    def pullback(grad: Array) -> tuple[Array]:
        p = np.exp(log_p) - smoothing / size
        is_right = ids[:, None] == xp.arange(size)
        p_minus_t = np.where(is_right, p - (1 - smoothing), p)
        return (np.where(weights[:, None] > 0, p_minus_t, 0) * (grad * weights)[:, None],)

    losses = np.where(weights > 0, losses, 0) * weights
    return losses.sum() if summed else losses, pullback


@with_hints
def nll_loss(input: Any, target: Any, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """−log p of the right class, from log-probabilities. Classes are on the last axis."""
    (log_p,) = checks.floats("nll_loss", input)
    is_an_id = isinstance(ignore_index, int | np.integer | None)
    checks.expect(is_an_id, "nll_loss's third argument is ignore_index, not class weights")
    counted = (given := backend.to_numpy(raw(target))) != ignore_index
    ids = checks.targets(np.where(counted, given, 0), log_p.shape)
    x = widen(log_p).reshape(ids.size, log_p.shape[-1])
    picked = x[np.arange(ids.size), ids].reshape(counted.shape)
    losses: Any = np.where(on_device_of(x.data, np.asarray(counted)), -picked, 0)
    if checks.reduction(reduction) == "mean":
        return narrow(losses.sum() / (int(counted.sum()) or math.nan), log_p)
    return narrow(reduced(losses, reduction), log_p)


def kl_div(input: Any, target: Any, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """t·(log t − log p), from log p. For the divergence of each row, averaged, give "batchmean"."""
    (log_p,) = checks.floats("kl_div", input)
    t = as_target(x := widen(log_p), target)
    checks.expect(t.shape == x.shape, f"the target must have shape {x.shape}, not {t.shape}")
    p = t.exp() if log_target else t
    is_used = p != 0  # 0·log 0 is 0
    log_t = np.where(is_used, t, 0) if log_target else np.log(np.where(is_used, t, 1))
    losses = p * (log_t - np.where(is_used, x, 0))
    if reduction == "batchmean":
        return narrow(losses.sum() / (len(x) if x.ndim else 1), log_p)
    return narrow(reduced(losses, reduction), log_p)


def mse_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The squared difference."""
    (x,) = checks.floats("mse_loss", input)
    target = as_target(widen(x), target)
    if target.shape not in (x.shape, ()) and not target.size == x.size == 1:
        raise InputError(
            f"mse_loss would broadcast an input of shape {x.shape} against a target of shape "
            f"{target.shape}; give both one shape, as with target.reshape(input.shape)"
        )
    difference = widen(x) - target
    return narrow(reduced(difference * difference, reduction), x)


def binary_cross_entropy_with_logits(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """−y·log σ(x) − (1 − y)·log(1 − σ(x)), where −log σ(x) = log(1 + exp(−x)) never overflows."""
    (logits,) = checks.floats("binary_cross_entropy_with_logits", input)
    y = as_target(x := widen(logits), target)
    checks.expect(y.shape == x.shape, f"the target must have shape {x.shape}, not {y.shape}")
    losses = y * np.logaddexp(-x, 0) + (1 - y) * np.logaddexp(x, 0)
    return narrow(reduced(losses, reduction), logits)


def as_target(x: Tensor, target: Any) -> Tensor:
    """A target on x's device. A plain array takes x's dtype, so that float32 stays float32."""
    if backend.is_array(target):
        target = on_device_of(x, target).astype(x.dtype, copy=False)
    return operands(x, target)[1]


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if checks.reduction(reduction) == "mean":
        return losses.mean()
    return losses.sum() if reduction == "sum" else losses
