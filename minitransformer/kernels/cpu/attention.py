"""Attention, one block of queries at a time.

A short input is a single block, whose weights are kept for the pullback. A long one keeps
nothing and recomputes each block, so memory is linear in length. A block visits only the
keys that the mask's band allows, so a sliding window also takes linear time.

Scores are stored as (keys, ..., queries). NumPy reduces a short last axis slowly, and
with keys first, each step of the softmax runs along one long contiguous row.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...nn.masks import Mask
from ...support import streams, workers
from ...support.modes import paused
from .common import BLAS_TYPES, column_sums, supported

BLOCK = 128  # queries in a block
ALL = slice(None)
FEW = 16  # queries
SEEN_OR_HIDDEN = np.float32(0), np.float32(-np.inf)
LOWEST = {dtype: np.finfo(dtype).min for dtype in BLAS_TYPES}


def attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, *, mask: Mask, rate: float, seed: int
) -> Any:
    if not supported(q, k, v):
        return NotImplemented
    if q.ndim == 4 and q.shape[2] <= FEW and not rate and paused.get() >= 0:
        out = few_queries(q * q.shape[3] ** -0.5, k, v, mask)
        return out, lambda grad: in_blocks(q, k, v, mask, rate, seed)[1](grad)
    return in_blocks(q, k, v, mask, rate, seed)


def in_blocks(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: Mask, rate: float, seed: int
) -> Any:
    out = np.empty((*q.shape[:-1], v.shape[-1]), q.dtype)
    pull_into = attend(q, k, v, out, mask, rate, seed)

    def pullback(grad: np.ndarray) -> tuple[np.ndarray, ...]:
        grads = tuple(np.empty(x.shape, x.dtype) for x in (q, k, v))
        pull_into(grad, *grads)
        return grads

    return out, pullback


def multi_head_attention(
    *packed: np.ndarray, heads: int, mask: Mask, rate: float, seed: int
) -> Any:
    if not supported(*packed):
        return NotImplemented
    d_k = sum(x.shape[-1] for x in packed) // (3 * heads)

    def views(*arrays: np.ndarray) -> list[np.ndarray]:
        """(batch, heads, length, d_k) views. BLAS reads and writes them with no copy."""
        split = (x.reshape(*x.shape[:2], -1, heads, d_k).transpose(2, 0, 3, 1, 4) for x in arrays)
        return [part for parts in split for part in parts]

    out = np.empty((*packed[0].shape[:2], heads * d_k), packed[0].dtype)
    q, k, v = views(*packed)
    pull_into = attend(q, k, v, views(out)[0], mask, rate, seed)

    def pullback(grad: np.ndarray) -> tuple[np.ndarray, ...]:
        grads = tuple(np.empty(x.shape, x.dtype) for x in packed)
        pull_into(*views(grad, *grads))
        return grads

    return out, pullback


def few_queries(q: np.ndarray, k: np.ndarray, v: np.ndarray, mask: Mask) -> np.ndarray:
    """A step of decoding, which keeps nothing. `q` is already divided by √d_k."""
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    scores = np.empty((keys, batch, heads, queries), q.dtype)
    np.matmul(k, q.swapaxes(2, 3), out=scores.transpose(1, 2, 0, 3))
    hide(scores, mask, slice(0, queries), slice(0, keys))
    softmax_of_columns(scores.reshape(keys, -1))
    out = np.empty((batch, queries, heads, v.shape[3]), q.dtype).swapaxes(1, 2)  # ready to merge
    return np.matmul(scores.transpose(1, 2, 3, 0), v, out=out)


def hide(scores: np.ndarray, mask: Mask, rows: slice, columns: slice) -> None:
    """Add the mask's bias to a block, in place, leaving out the parts that hide nothing."""
    keys, queries, parts = len(scores), scores.shape[-1], []
    own = rows.start + mask.offset - columns.start  # the key at which the first query stands
    if mask.array is not None:
        height, width = mask.array.shape[-2:]  # an axis of length 1 stands for all
        parts.append(mask.array[..., rows if height > 1 else ALL, columns if width > 1 else ALL])
    if mask.after is not None and own + mask.after < keys - 1:
        parts.append(np.tri(queries, keys, own + mask.after, bool))
    if mask.before is not None and own + queries - 1 > mask.before:
        parts.append(~np.tri(queries, keys, own - mask.before - 1, bool))
    for part in parts:
        if part.dtype != bool or not part.all():
            bias = np.where(part, *SEEN_OR_HIDDEN) if part.dtype == bool else part
            bias = np.array(bias, copy=None, ndmin=scores.ndim)
            scores += np.ascontiguousarray(bias.transpose(-1, *range(bias.ndim - 1)))


def softmax_of_columns(x: np.ndarray) -> None:
    """In place. The two floors turn a query that sees no key into zeros."""
    x -= np.maximum.reduce(x, initial=LOWEST[x.dtype])
    np.exp(x, out=x)
    x *= 1 / np.maximum(column_sums(x), 0.5)


def attend(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, out: np.ndarray, mask: Mask, rate: float, seed: int
) -> Callable[..., None]:
    """Fill `out`, and return a function that fills dq, dk and dv from its gradient."""
    *batch, queries, d_k = q.shape
    keys, scale = k.shape[-2], 1 / math.sqrt(d_k)
    keys_first = (q.ndim - 1, *range(q.ndim - 1))
    keys_last = (*range(1, q.ndim), 0)

    def products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """a·bᵀ, stored keys first."""
        result = np.empty((b.shape[-2], *batch, a.shape[-2]), q.dtype)
        np.matmul(b, a.swapaxes(-1, -2), out=result.transpose(keys_last).swapaxes(-1, -2))
        return result

    def weigh(rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray | None]:
        weights = products(q[..., rows, :], k[..., columns, :])
        weights *= scale
        hide(weights, mask, rows, columns)
        softmax_of_columns(weights.reshape(len(weights), -1))
        if not rate:
            return weights, None
        numbers = np.arange(math.prod(batch) * queries, dtype=np.uint64).reshape(*batch, queries)
        keep = streams.keep_block(seed, rate, numbers[..., rows], columns, keys, "cpu")
        return weights, np.ascontiguousarray(keep.transpose(keys_first))

    def drop(x: np.ndarray, keep: np.ndarray | None) -> np.ndarray:
        return x if keep is None else x * keep * streams.keep_scale(rate)

    blocks = blocks_of(queries, keys, mask)
    kept = weigh(*blocks[0]) if len(blocks) == 1 else None
    if not kept and mask.array is not None:  # the pullback reads it again, and it may have changed
        distinct = tuple(slice(None if stride else 1) for stride in mask.array.strides)
        mask = replace(mask, array=mask.array[distinct].copy())

    def fill(block: tuple[slice, slice]) -> None:
        rows, columns = block
        dropped = drop(*(kept or weigh(rows, columns))).transpose(keys_last)
        np.matmul(dropped, v[..., columns, :], out=out[..., rows, :])

    workers.current().share(fill, blocks[::-1])  # under a causal mask, the last is the largest

    def pull_into(grad: np.ndarray, dq: np.ndarray, dk: np.ndarray, dv: np.ndarray) -> None:
        def add_product(a: np.ndarray, b: np.ndarray, total: np.ndarray) -> None:
            if kept:
                np.matmul(a.swapaxes(-1, -2), b, out=total)
            else:
                total += a.swapaxes(-1, -2) @ b

        if not kept:
            dk[...] = dv[...] = 0
        for rows, columns in blocks:
            weights, keep = kept or weigh(rows, columns)
            dout = grad[..., rows, :]
            add_product(drop(weights, keep).transpose(keys_last), dout, dv[..., columns, :])
            ds = drop(products(dout, v[..., columns, :]), keep)
            ds -= np.einsum("k...,k...->...", ds, weights)
            ds *= weights
            ds *= scale
            np.matmul(ds.transpose(keys_last), k[..., columns, :], out=dq[..., rows, :])
            add_product(ds.transpose(keys_last), q[..., rows, :], dk[..., columns, :])

    return pull_into


def blocks_of(queries: int, keys: int, mask: Mask) -> list[tuple[slice, slice]]:
    """Each block's queries, and a range of keys, never empty, with all that they can see."""
    if queries <= BLOCK:
        return [(slice(0, queries), slice(0, keys))]
    blocks = []
    for start in range(0, queries, BLOCK):
        stop = min(start + BLOCK, queries)
        first = 0 if mask.before is None else start + mask.offset - mask.before
        last = keys if mask.after is None else stop + mask.offset + mask.after
        first = min(max(first, 0), keys - 1)
        last = min(max(last, first + 1), keys)
        blocks.append((slice(start, stop), slice(first, last)))
    return blocks
