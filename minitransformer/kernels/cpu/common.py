"""What the CPU kernels share."""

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
    """x.sum(axis=0) as a matrix product, which BLAS does several times faster."""
    return np.ones(len(x), x.dtype) @ x
