"""What the CPU kernels share."""

import functools

import numpy as np

BLAS_TYPES = (np.dtype(np.float32), np.dtype(np.float64))


def supported(*arrays: np.ndarray | None) -> bool:
    """Whether these are non-empty NumPy arrays of one dtype that BLAS knows."""
    dtype = getattr(arrays[0], "dtype", None)
    for x in arrays:
        if x is not None and not (type(x) is np.ndarray and x.dtype == dtype and x.size and x.ndim):
            return False
    return dtype in BLAS_TYPES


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
