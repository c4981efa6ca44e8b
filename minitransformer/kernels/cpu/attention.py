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

from ...autograd.tensor import paused
from ...nn.masks import Mask
from ...support import streams
from .common import BLAS_TYPES, column_sums, supported

BLOCK = 128  # queries in a block
FEW = 16  # queries
LOWEST = {dtype: np.finfo(dtype).min for dtype in BLAS_TYPES}


def attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, *, mask: Mask, rate: float, seed: int
) -> Any:
    if not supported(q, k, v):
        return NotImplemented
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
    if len(packed) == 2 and packed[0].shape[1] <= FEW and not rate and paused.get() >= 0:
        q, kv = packed
        out = few_queries(q * (q.shape[2] // heads) ** -0.5, heads_of(kv, heads), mask)
        return out, lambda grad: in_heads(packed, heads, mask, rate, seed)[1](grad)
    return in_heads(packed, heads, mask, rate, seed)


def in_heads(packed: tuple[np.ndarray, ...], heads: int, mask: Mask, rate: float, seed: int) -> Any:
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


def heads_of(kv: np.ndarray, heads: int) -> np.ndarray:
    """K and V side by side, as a view of shape (batch, 2, heads, keys, d_k)."""
    return kv.reshape(*kv.shape[:2], 2, heads, -1).transpose(0, 2, 3, 1, 4)


def few_queries(q: np.ndarray, kv: np.ndarray, mask: Mask) -> np.ndarray:
    """A step of decoding, which keeps nothing. `q` is already divided by √d_k."""
    (batch, queries, d), (heads, keys), k, v = q.shape, kv.shape[2:4], kv[:, 0], kv[:, 1]
    scores = np.empty((keys, batch, heads, queries), q.dtype)
    q = q.reshape(batch, queries, heads, -1).transpose(0, 2, 3, 1)
    np.matmul(k, q, out=scores.transpose(1, 2, 0, 3))
    causal_only = mask.before is None and (
        mask.after is None or mask.after + mask.offset >= keys - 1
    )
    if causal_only and (mask.array is None or mask.array.dtype == bool):
        if mask.array is not None and not mask.array.all():
            np.copyto(scores, -np.inf, where=~mask.array.transpose(3, 0, 1, 2))
    else:
        scores += np.array(mask.bias(slice(0, queries), slice(0, keys), q), ndmin=4).transpose(
            3, 0, 1, 2
        )
    softmax_of_columns(scores.reshape(keys, -1))
    out = np.empty((batch, queries, heads, d // heads), q.dtype)
    np.matmul(scores.transpose(1, 2, 3, 0), v, out=out.transpose(0, 2, 1, 3))
    return out.reshape(batch, queries, d)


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
        bias = mask.bias(rows, columns, q)
        weights += bias.reshape((1,) * (q.ndim - bias.ndim) + bias.shape).transpose(keys_first)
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
    for rows, columns in blocks:
        dropped = drop(*(kept or weigh(rows, columns))).transpose(keys_last)
        np.matmul(dropped, v[..., columns, :], out=out[..., rows, :])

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
