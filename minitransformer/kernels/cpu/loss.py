"""The output projection and the loss together, without ever holding all the logits."""

from typing import Any

import numpy as np

from ...nn.rules import SmoothedTarget
from ...support import workers
from ...support.modes import paused
from .common import column_sums, matmul, row_sums, runs, supported

ROWS = 512  # tokens whose logits exist at one time
SAFE_SUM = (1e-15, 1e15)  # sums of unshifted exponentials that are far from over- and underflow
SAFE_LOGIT = 25
RUN = 1 << 19  # logits that stay in the cache from one pass to the next


def linear_kl(
    x: np.ndarray, weight: np.ndarray, *, target: SmoothedTarget, frozen: bool = False
) -> Any:
    """With z = x·Wᵀ, a token's loss is log Σ exp(z) − t·z − entropy, and dz = p − t.

    Only p needs the wide (tokens, vocabulary) array. The smoothing is linear in z, so
    it is computed on the narrow x and W. Each block's gradient is taken at once, while
    its logits are at hand, which leaves the pullback only to scale it.
    """
    real = np.flatnonzero(target.ids != target.pad_id)
    shape = x.shape
    x, ids = x[real], target.ids[real]
    training = paused.get() < 0
    peak = target.right - target.wrong

    all_rows = column_sums(weight) if target.wrong else 0
    all_rows -= weight[target.pad_id] if target.pad_id >= 0 else 0
    t_weight = peak * weight[ids] + target.wrong * all_rows  # t·W, for each token
    total = -float(np.einsum("ij,ij->i", x, t_weight).sum(dtype=np.float64))
    dx, dweight = np.empty_like(x), None

    size = -(-len(x) // -(-len(x) // ROWS))  # blocks of equal size
    buffer = np.empty((size, len(weight)), x.dtype)
    for start in range(0, len(x), size):
        block = x[start : start + size]
        exps = buffer[: len(block)]
        sums, shift = exponentiate(block, weight, exps)
        total += float((np.log(sums) + shift).sum(dtype=np.float64))
        if training:
            exps[np.arange(len(block)), ids[start : start + size]] -= peak * sums
            # Divide the narrow matrices by the softmax's sum, not the wide one.
            dx[start : start + size] = (
                matmul(exps, weight) / sums[:, None] - target.wrong * all_rows
            )
        if training and not frozen:
            share = matmul(exps.T, block / (len(x) * sums[:, None]))
            dweight = share if dweight is None else np.add(dweight, share, out=dweight)

    if dweight is not None and target.wrong:
        spread = target.wrong / len(x) * column_sums(x)
        dweight -= spread
        if target.pad_id >= 0:
            dweight[target.pad_id] += spread

    def pullback(grad: np.ndarray) -> tuple[Any, ...]:
        with_padding = np.zeros(shape, dx.dtype)
        with_padding[real] = dx * (grad / len(real))
        return with_padding, dweight if frozen or grad == 1 else dweight * grad

    return np.asarray(total / len(real) - target.entropy, x.dtype), pullback


def exponentiate(x: np.ndarray, weight: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, Any]:
    """Fill `out` with exp(x·Wᵀ − shift), and return each row's sum and shift.

    Subtracting the maximum costs two passes. So try without it, unless the first row needs it.
    """
    sums, shift = np.zeros((2, len(x)), x.dtype)
    parts = runs(len(x), min(len(x), -(-out.size // RUN)))

    def unshifted(rows: slice) -> None:
        sums[rows] = row_sums(np.exp(out[rows], out=out[rows]))

    def shifted(rows: slice) -> None:
        shift[rows] = out[rows].max(axis=1)
        out[rows] -= shift[rows, None]
        unshifted(rows)

    if abs(matmul(x, weight.T, out)[0].max()) < SAFE_LOGIT:
        with np.errstate(over="ignore", invalid="ignore"):
            workers.current().share(unshifted, parts)
        if SAFE_SUM[0] < sums.min() and sums.max() < SAFE_SUM[1]:
            return sums, 0
        matmul(x, weight.T, out)
    workers.current().share(shifted, parts)
    return sums, shift


def weighted_cross_entropy(
    logits: np.ndarray, *, ids: np.ndarray, weights: np.ndarray, smoothing: float, summed: bool
) -> Any:
    """The plain case, with one array of the logits' size and one pass of exp."""
    if not supported(logits) or smoothing or not weights.all():
        return NotImplemented
    exps, places = logits - logits.max(axis=1, keepdims=True), (np.arange(len(ids)), ids)
    right = exps[places]
    sums = row_sums(np.exp(exps, out=exps))
    losses = np.log(sums) - right

    def pullback(grad: np.ndarray) -> tuple[np.ndarray]:
        shares = grad * weights
        dlogits = exps * (shares / sums)[:, None]
        dlogits[places] -= shares
        return (dlogits,)

    return losses @ weights if summed else losses * weights, pullback
