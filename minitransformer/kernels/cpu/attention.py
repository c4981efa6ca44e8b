"""Attention, one block of queries at a time.

A short input is a single block, whose weights are kept for the pullback. A long one keeps
nothing and recomputes each block, so memory is linear in length. A block visits only the
keys that the mask's band allows, so a sliding window also takes linear time.

Scores are stored as (keys, ..., queries). NumPy reduces a short last axis slowly, and
with keys first, each step of the softmax runs along one long contiguous row.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import streams
from ...masks import Mask
from .common import column_sums, supported

BLOCK = 128  # queries in a block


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
        flat = weights.reshape(len(weights), -1)
        # The two floors turn a query that sees no key into zeros.
        flat -= np.maximum(flat.max(axis=0), np.finfo(q.dtype).min)
        np.exp(flat, out=flat)
        flat *= 1 / np.maximum(column_sums(flat), 0.5)
        if not rate:
            return weights, None
        numbers = np.arange(math.prod(batch) * queries, dtype=np.uint64).reshape(*batch, queries)
        keep = streams.keep_block(seed, rate, numbers[..., rows], columns, keys, "cpu")
        return weights, np.ascontiguousarray(keep.transpose(keys_first))

    def drop(x: np.ndarray, keep: np.ndarray | None) -> np.ndarray:
        return x if keep is None else x * keep * streams.keep_scale(rate)

    blocks = blocks_of(queries, keys, mask)
    kept = weigh(*blocks[0]) if len(blocks) == 1 else None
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
        first = 0 if mask.before is None else min(max(start - mask.before, 0), keys - 1)
        last = keys if mask.after is None else min(stop + mask.after, keys)
        blocks.append((slice(start, stop), slice(first, last)))
    return blocks
