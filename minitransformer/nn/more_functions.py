"""The usual functions beyond the 2017 model's, with PyTorch's values. Most are a few primitives."""

import math
import warnings
from typing import Any

import numpy as np

from ..autograd.functions import where
from ..autograd.habits import with_pointers
from ..autograd.tensor import Axis, Tensor, apply, axes_of, operands, raw
from ..support import backend
from ..support.backend import narrow, widen
from ..support.errors import InputError
from . import checks, more_rules, rules


def leaky_relu(x: Any, negative_slope: float = 0.01) -> Tensor:
    """x where it is positive, and a small multiple of it elsewhere."""
    (x,) = checks.floats("leaky_relu", x)
    return where(x > 0, x, x * negative_slope)


def softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(βx)) / β: a smooth ReLU. Where βx is past the threshold, it is x."""
    (x,) = checks.floats("softplus", x)
    return where(x * beta > threshold, x, np.logaddexp(x * beta, 0) / beta)


@with_pointers
def logsumexp(x: Any, axis: Axis = -1, keepdims: bool = False) -> Tensor:
    """log Σ exp(x). Taking out the largest x stops overflow, and changes no value or gradient."""
    (x,) = checks.floats("logsumexp", x)
    wide, axes = widen(x), axes_of(x, axis if x.ndim else None)
    top = wide.detach().max(axes, True) if x.size else wide.detach().sum(axes, True)
    top = where(np.isfinite(top), top, 0)
    with np.errstate(divide="ignore"):  # of nothing but −∞, it is −∞
        total = (wide - top).exp().sum(axes, keepdims).log()
    return narrow(total + top.reshape(total.shape), x)


def rms_norm(x: Any, weight: Any, eps: float = 1e-6) -> Tensor:
    """Give the last axis a root mean square of 1, then scale it."""
    return apply(more_rules.rms_norm, *checks.norm("rms_norm", x, weight), eps=float(eps))


def checked(reduction: str) -> str:
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f"reduction must be mean, sum or none, not {reduction!r}")
    return reduction


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if checked(reduction) == "mean":
        return losses.mean()
    return losses.sum() if reduction == "sum" else losses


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
    size, smoothing = logits.shape[-1], checks.rate("label_smoothing", label_smoothing)
    given = raw(targets) if hasattr(targets, "dtype") else np.asarray(targets)
    if backend.is_float(given.dtype) and given.shape == logits.shape:
        log_p = apply(rules.log_softmax, widen(logits), axis=-1)
        target = as_target(log_p, targets) * (1 - smoothing) + smoothing / size
        return narrow(reduced(-(target * log_p).sum(-1), reduction), logits)

    given = backend.to_numpy(given)
    counted = given != ignore_index
    ids = checks.ids("targets", np.where(counted, given, 0), size)
    if ids.shape != logits.shape[:-1]:
        raise InputError(
            f"targets must have shape {logits.shape[:-1]}, not {ids.shape}; classes come last"
        )
    count = np.count_nonzero(counted) if checked(reduction) == "mean" else 1
    x = widen(logits if logits.ndim == 2 else logits.reshape(ids.size, size))
    weights = (counted / max(count, 1)).astype(x.dtype)
    ids, weights = (backend.on_device_of(x.data, each.reshape(-1)) for each in (ids, weights))
    options = {"ids": ids, "weights": weights, "smoothing": smoothing}
    loss = apply(more_rules.cross_entropy, x, **options, summed=reduction != "none")
    loss = loss.reshape(logits.shape[:-1]) if reduction == "none" else loss
    return narrow(loss if count else loss + math.nan, logits)  # PyTorch's mean of nothing


def as_target(x: Tensor, target: Any) -> Tensor:
    """A target on x's device. A plain array takes x's dtype, so that float32 stays float32."""
    if backend.is_array(target):
        target = backend.on_device_of(x, target).astype(x.dtype, copy=False)
    return operands(x, target)[1]


def mse_loss(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The squared difference."""
    (x,) = checks.floats("mse_loss", input)
    if (target := as_target(widen(x), target)).shape != x.shape:
        message = f"mse_loss is broadcasting a target of shape {target.shape} with {x.shape}"
        warnings.warn(f"{message}, which is rarely meant", stacklevel=2)
    difference = widen(x) - target
    return narrow(reduced(difference * difference, reduction), x)


def binary_cross_entropy_with_logits(input: Any, target: Any, reduction: str = "mean") -> Tensor:
    """−y·log σ(x) − (1 − y)·log(1 − σ(x)), where −log σ(x) = log(1 + exp(−x)) never overflows."""
    (logits,) = checks.floats("binary_cross_entropy_with_logits", input)
    y = as_target(x := widen(logits), target)
    checks.expect(y.shape == x.shape, f"the target must have shape {x.shape}, not {y.shape}")
    return narrow(
        reduced(y * np.logaddexp(-x, 0) + (1 - y) * np.logaddexp(x, 0), reduction), logits
    )
