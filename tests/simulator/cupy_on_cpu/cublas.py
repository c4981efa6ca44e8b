"""The part of cuBLAS that CuPy's products call, in NumPy. Matrices are column-major."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .device import submit
from .pointers import Int, Word, device_array, host_array

SUCCESS, INVALID_VALUE, EXECUTION_FAILED, NOT_SUPPORTED = 0, 7, 13, 15
FLOAT32, FLOAT64, FLOAT16, BFLOAT16 = 0, 1, 2, 14
DTYPES = {FLOAT32: "float32", FLOAT64: "float64", FLOAT16: "float16", BFLOAT16: "bfloat16"}
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77


class Layout(NamedTuple):
    """How a matrix is stored. `leading` is the distance from one column to the next."""

    kind: int
    rows: int
    columns: int
    leading: int

    @property
    def is_valid(self) -> bool:
        return self.leading >= max(1, self.rows)

    def at(self, address: int) -> np.ndarray:
        shape = self.rows, self.columns
        return device_array(address, DTYPES[self.kind], shape, (1, self.leading))


def sum_dtype(kind: int) -> Any:
    """The dtype of the sums, and of alpha and beta."""
    return np.float64 if kind == FLOAT64 else np.float32


def round_to_tf32(x: np.ndarray) -> np.ndarray:
    """TF32 keeps 10 bits after the point."""
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def multiply_add(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, alpha: Any, beta: Any, compute: int
) -> np.ndarray:
    """alpha·a·b + beta·c, in the dtype of alpha. If beta is 0, c may hold anything."""
    a, b = a.astype(alpha.dtype, copy=False), b.astype(alpha.dtype, copy=False)
    if compute == COMPUTE_TF32:
        a, b = round_to_tf32(a), round_to_tf32(b)
    product = alpha * (b.T @ a.T).T  # column-major, as the result will be stored
    return product + beta * c.astype(alpha.dtype) if beta else product


def gemm(
    flip_a: int,
    flip_b: int,
    sizes: tuple[int, int, int],
    kinds: tuple[int, int, int],
    leading: tuple[int, int, int],
    scalars: tuple[int, int],
    compute: int,
    addresses: list[Any],
) -> int:
    """One product for each triple in `addresses`, which locates A, B and C."""
    if not set(kinds) <= set(DTYPES):
        return NOT_SUPPORTED
    m, n, k = sizes
    shapes = (k, m) if flip_a else (m, k), (n, k) if flip_b else (k, n), (m, n)
    layouts = [Layout(kinds[i], *shapes[i], leading[i]) for i in range(3)]
    if not all(layout.is_valid for layout in layouts):
        return INVALID_VALUE
    alpha, beta = (host_array(x, sum_dtype(kinds[2])) for x in scalars)

    def work() -> None:
        for triple in addresses:
            a, b, c = map(Layout.at, layouts, triple)
            a, b = a.T if flip_a else a, b.T if flip_b else b
            c[...] = multiply_add(a, b, c, alpha, beta, compute)

    return EXECUTION_FAILED if submit("products", work) else SUCCESS


def cublasGemmEx(
    handle: Word, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int, alpha: Word,
    a: Word, a_kind: Int, lda: Int,
    b: Word, b_kind: Int, ldb: Int, beta: Word,
    c: Word, c_kind: Int, ldc: Int, compute: Int,
) -> int:  # fmt: skip
    kinds, leading = (a_kind, b_kind, c_kind), (lda, ldb, ldc)
    return gemm(flip_a, flip_b, (m, n, k), kinds, leading, (alpha, beta), compute, [(a, b, c)])


def cublasGemmStridedBatchedEx(
    handle: Word, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int, alpha: Word,
    a: Word, a_kind: Int, lda: Int, a_step: Word,
    b: Word, b_kind: Int, ldb: Int, b_step: Word, beta: Word,
    c: Word, c_kind: Int, ldc: Int, c_step: Word, count: Int, compute: Int,
) -> int:  # fmt: skip
    kinds, leading = (a_kind, b_kind, c_kind), (lda, ldb, ldc)
    if not set(kinds) <= set(DTYPES):
        return NOT_SUPPORTED
    strides = np.array([a_step, b_step, c_step]) * [np.dtype(DTYPES[x]).itemsize for x in kinds]
    addresses = (np.array([a, b, c]) + np.arange(count)[:, None] * strides).tolist()
    return gemm(flip_a, flip_b, (m, n, k), kinds, leading, (alpha, beta), compute, addresses)


def cublasGemmBatchedEx(
    handle: Word, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int, alpha: Word,
    a: Word, a_kind: Int, lda: Int,
    b: Word, b_kind: Int, ldb: Int, beta: Word,
    c: Word, c_kind: Int, ldc: Int, count: Int, compute: Int,
) -> int:  # fmt: skip
    """Here a, b and c are tables of addresses."""
    kinds, leading = (a_kind, b_kind, c_kind), (lda, ldb, ldc)
    tables = [device_array(x, np.int64, (count,)) for x in (a, b, c)]
    addresses = np.stack(tables, axis=1).tolist()
    return gemm(flip_a, flip_b, (m, n, k), kinds, leading, (alpha, beta), compute, addresses)


def batched(kind: int) -> Callable[..., int]:
    def cublasGemmBatched(
        handle: Word, flip_a: Int, flip_b: Int, m: Int, n: Int, k: Int, alpha: Word,
        a: Word, lda: Int, b: Word, ldb: Int, beta: Word, c: Word, ldc: Int, count: Int,
    ) -> int:  # fmt: skip
        matrices = a, kind, lda, b, kind, ldb, beta, c, kind, ldc
        return cublasGemmBatchedEx(handle, flip_a, flip_b, m, n, k, alpha, *matrices, count, 0)

    return cublasGemmBatched


def cublasGetVersion(handle: Word, version: Word) -> None:
    host_array(version, np.int32)[...] = 120902


def cublasGetMathMode(handle: Word, mode: Word) -> None:
    host_array(mode, np.int32)[...] = 0


def not_supported() -> int:
    return NOT_SUPPORTED


NOTHING_TO_DO = ("cublasDestroy_v2", "cublasSetStream_v2", "cublasSetMathMode")
FUNCTIONS: dict[str, Callable[..., int | None]] = {
    "cublasGetMathMode": cublasGetMathMode,
    "cublasGetVersion": cublasGetVersion,
    "cublasGemmEx": cublasGemmEx,
    "cublasGemmBatchedEx": cublasGemmBatchedEx,
    "cublasGemmStridedBatchedEx": cublasGemmStridedBatchedEx,
    "cublasSgemmBatched": batched(FLOAT32),
    "cublasDgemmBatched": batched(FLOAT64),
}
