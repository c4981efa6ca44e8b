"""What the CPU kernels share."""

import functools
from typing import Any

import numpy as np

from ...support import half, workers

BLAS_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
WORTH_A_THREAD = 1 << 23  # multiplications, which take about as long as waking one
FETCH = 24  # multiplications that take as long as reading one weight from memory


def supported(*arrays: np.ndarray | None) -> bool:
    """Whether these are non-empty NumPy arrays of one dtype that BLAS knows."""
    dtype = getattr(arrays[0], "dtype", None)
    for x in arrays:
        if x is not None and not (type(x) is np.ndarray and x.dtype == dtype and x.size and x.ndim):
            return False
    return dtype in BLAS_TYPES and not half.mixed.get()  # which is about to round them


def matmul(a: np.ndarray, b: np.ndarray, out: Any = None) -> np.ndarray:
    """a @ b for matrices. A lone worker shares a large one among its cores."""
    (rows, inner), columns, pool = a.shape, b.shape[1], workers.current()
    work = inner * (rows * columns + FETCH * max(rows, columns))
    if (parts := min(pool.cores, work // WORTH_A_THREAD)) < 2:
        return np.matmul(a, b, out=out)
    out = np.empty((rows, columns), a.dtype) if out is None else out
    left, right, result = (a, b, out) if rows >= columns else (b.T, a.T, out.T)
    pool.share(lambda s: np.matmul(left[s], right, out=result[s]), runs(len(left), parts))
    return out


def runs(length: int, count: int) -> list[slice]:
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def column_sums(x: np.ndarray) -> np.ndarray:
    """x.sum(axis=0) as a matrix product, which BLAS does several times faster.

    It is `np.dot` because `@` holds the GIL when its result has 500 elements or fewer.
    """
    return np.dot(ones(len(x), x.dtype), x)


def row_sums(x: np.ndarray) -> np.ndarray:
    return np.dot(x, ones(x.shape[1], x.dtype))


@functools.lru_cache(maxsize=64)
def averager(length: int, dtype: np.dtype) -> np.ndarray:
    return np.full(length, 1 / length, dtype)


@functools.lru_cache(maxsize=64)
def ones(length: int, dtype: np.dtype) -> np.ndarray:
    return np.ones(length, dtype)
