"""The part of cuBLASLt that our products call. A descriptor is a number that names an object."""

import ctypes
import itertools
from typing import Any

import numpy as np

from . import cublas
from .cublas import Layout
from .pointers import Int, Word, host_array

TRANSA, TRANSB, EPILOGUE, BIAS_POINTER = 3, 4, 7, 8
ADD_BIAS = 4
WORKSPACE = 256  # bytes that every algorithm asks for

described: dict[int, Any] = {}
numbers = itertools.count(1)


def create(out: int, thing: Any) -> None:
    described[number := next(numbers)] = thing
    host_array(out, np.int64)[...] = number


def cublasLtMatmulDescCreate(out: Word, compute: Int) -> None:
    create(out, {"compute": compute})


def cublasLtMatmulPreferenceCreate(out: Word) -> None:
    create(out, {})


def cublasLtMatrixLayoutCreate(
    out: Word, kind: Int, rows: Word, columns: Word, leading: Word
) -> None:
    create(out, Layout(kind, rows, columns, leading))


def set_attribute(owner: Word, which: Int, value: Word, size: Word) -> None:
    described[owner][which] = int.from_bytes(ctypes.string_at(value, size), "little")


def destroy(owner: Word) -> None:
    del described[owner]


def cublasLtMatmulAlgoGetHeuristic(
    handle: Word, product: Word, a: Word, b: Word, c: Word, d: Word, wishes: Word,
    wanted: Int, results: Word, found: Word,
) -> None:  # fmt: skip
    host_array(results, np.int64, (12,))[8] = WORKSPACE
    host_array(found, np.int32)[...] = 1


def cublasLtMatmul(
    handle: Word, product: Word, alpha: Word, a: Word, a_layout: Word, b: Word, b_layout: Word,
    beta: Word, c: Word, c_layout: Word, d: Word, d_layout: Word, algorithm: Word,
    workspace: Word, workspace_size: Word,
) -> int:  # fmt: skip
    about, layouts = described[product], [described[x] for x in (a_layout, b_layout, d_layout)]
    flip_a, flip_b = about.get(TRANSA, 0), about.get(TRANSB, 0)
    if c != d or not workspace or workspace_size < WORKSPACE:
        return cublas.INVALID_VALUE
    sizes = layouts[2].rows, layouts[2].columns, layouts[0].rows if flip_a else layouts[0].columns
    kinds, leading = tuple(x.kind for x in layouts), tuple(x.leading for x in layouts)
    bias = about[BIAS_POINTER] if about.get(EPILOGUE) == ADD_BIAS else 0
    return cublas.gemm(
        flip_a, flip_b, sizes, kinds, leading, (alpha, beta), about["compute"], [(a, b, d)], bias
    )


FUNCTIONS = {name: x for name, x in globals().items() if name.startswith("cublasLt")}
for name in ("MatmulDesc", "MatmulPreference"):
    FUNCTIONS[f"cublasLt{name}SetAttribute"] = set_attribute
for name in ("MatmulDesc", "MatmulPreference", "MatrixLayout"):
    FUNCTIONS[f"cublasLt{name}Destroy"] = destroy
