"""The losses. The paper's is the first (section 5.4), and the others have PyTorch's values."""

import math
import warnings
from typing import Any

import numpy as np

from ..autograd.rules import Result
from ..autograd.tensor import Tensor, apply, operands, raw
from ..autograd.torch_hints import with_pointers
from ..support import backend
from ..support.backend import Array, narrow, on_device_of, widen
from ..support.errors import InputError
from ..support.slots import replaceable
from . import checks, rules


def label_smoothed_kl(
    logits: Any, targets: Any, smoothing: float = 0.1, pad_id: int | None = 0
) -> Tensor:
    """Mean KL(smoothed target ‖ prediction) over the targets that are not padding.

    Give `pad_id=None` where no class stands for padding.
    """
    (logits,) = checks.floats("label_smoothed_kl", logits)
    checks.shape("label_smoothed_kl: the logits", logits, "...", "vocabulary")
    size = logits.shape[-1]
    target = SmoothedTarget(checks.targets(targets, logits.shape), size, smoothing, pad_id)
    return apply(rules.label_smoothed_kl, logits.reshape(-1, size), target=target)


class SmoothedTarget:
    """1 − ε for the right token, 0 for padding, and ε shared evenly among the others."""

    def __init__(self, ids: np.ndarray, vocab_size: int, smoothing: float, pad_id: int | None):
        smoothing = checks.rate("smoothing", smoothing)
        others = vocab_size - (1 if pad_id is None else 2)
        if not 0 <= (pad_id or 0) < vocab_size:
            raise InputError(f"pad_id {pad_id} is not among {vocab_size} ids")
        if smoothing and others < 1:
            raise InputError(f"a vocabulary of {vocab_size} has no token to smooth towards")
        self.ids = ids  # (tokens,), on the host
        self.pad_id = -1 if pad_id is None else pad_id
        self.right = 1 - smoothing
        self.wrong = smoothing / others if smoothing else 0.0
        self.entropy = -x_log_x(self.right) - others * x_log_x(self.wrong)
        self.tokens = max(int((ids != self.pad_id).sum()), 1)  # what the mean divides by

    def dot(self, log_p: Array) -> Array:
        """Σ t·log p for each row. t takes only two values besides 0, so this has a closed form."""
        rows = on_device_of(log_p, np.arange(len(self.ids)))
        total = (self.right - self.wrong) * log_p[rows, on_device_of(log_p, self.ids)]
        if self.wrong:
            all_but_padding = np.where(self.columns(log_p) == self.pad_id, 0, log_p)
            total = total + self.wrong * all_but_padding.sum(axis=-1)
        return total

    def subtracted_from(self, p: Array) -> Array:
        """p − t."""
        columns = self.columns(p)
        others = np.where(columns == self.pad_id, p, p - self.wrong)
        return np.where(columns == on_device_of(p, self.ids)[:, None], p - self.right, others)

    def without_padding(self, rows: Array) -> Array:
        """Zero the rows whose target is padding. Multiplying by 0 would let a NaN through."""
        real = (self.ids != self.pad_id).reshape(-1, *[1] * (rows.ndim - 1))
        return np.where(on_device_of(rows, real), rows, 0)

    @staticmethod
    def columns(like: Array) -> Array:
        return on_device_of(like, np.arange(like.shape[-1]))


def x_log_x(x: float) -> float:
    return x * math.log(x) if x else 0.0


@with_pointers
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
    checks.expect(
        is_an_id, "cross_entropy's third argument is ignore_index; classes have no weights"
    )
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


@replaceable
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
