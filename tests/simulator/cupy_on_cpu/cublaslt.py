"""cuBLASLt's matrix product, in NumPy. What is not modelled here is refused, never guessed."""

import ctypes
import itertools
import sys
from typing import Any

import numpy as np

from .cublas import (
    BFLOAT16,
    COMPUTE_32F,
    COMPUTE_64F,
    COMPUTE_TF32,
    EXECUTION_FAILED,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INVALID_VALUE,
    NOT_SUPPORTED,
    SUCCESS,
    Layout,
    multiply_add,
    sum_dtype,
)
from .device import submit
from .pointers import Int, Word, device_array, host_array

# The attributes in cublasLt.h that are modelled: each one's name, size in bytes and default.
PRODUCT = {3: ("flip_a", 4, 0), 4: ("flip_b", 4, 0), 7: ("epilogue", 4, 1), 8: ("bias", 8, 0)}
PREFERENCE = {
    1: ("workspace", 8, 0),
    3: ("reductions", 4, 7),  # every sum here is in the compute type
    5: ("alignment_a", 4, 256),
    6: ("alignment_b", 4, 256),
    7: ("alignment_c", 4, 256),
    8: ("alignment_d", 4, 256),
}
PLAIN, ADD_BIAS = 1, 4
CHOICES = {"flip_a": (0, 1), "flip_b": (0, 1), "epilogue": (PLAIN, ADD_BIAS)}
# For each compute type and type of alpha: the types of A and B, and of C and D.
KINDS = {
    (COMPUTE_32F, FLOAT32): {
        (FLOAT32, FLOAT32),
        (FLOAT16, FLOAT16),
        (FLOAT16, FLOAT32),
        (BFLOAT16, BFLOAT16),
        (BFLOAT16, FLOAT32),
    },
    (COMPUTE_TF32, FLOAT32): {(FLOAT32, FLOAT32)},
    (COMPUTE_64F, FLOAT64): {(FLOAT64, FLOAT64)},
}
WIDEST_LOAD = 16  # bytes; no algorithm needs more alignment than this
RESULT_WORDS = 12  # in a cublasLtMatmulHeuristicResult_t, which begins with the algorithm

objects: dict[int, Any] = {}  # by handle
handles = itertools.count(0x1000, 0x10)


def refuse(status: int, why: str) -> int:
    print(f"cupy-on-cpu: cuBLASLt: {why}", file=sys.stderr)
    return status


def create(out: int, thing: Any) -> int:
    objects[handle := next(handles)] = thing
    host_array(out, np.int64)[...] = handle
    return SUCCESS


def destroy(handle: Word) -> int:
    return SUCCESS if objects.pop(handle, None) else refuse(INVALID_VALUE, "no such handle")


def defaults(attributes: dict[int, Any]) -> dict[str, int]:
    return {name: default for name, _, default in attributes.values()}


def assign(attributes: dict[int, Any], handle: int, which: int, address: int, size: int) -> int:
    if handle not in objects:
        return refuse(INVALID_VALUE, "no such handle")
    if which not in attributes:
        return refuse(NOT_SUPPORTED, f"attribute {which} is not modelled")
    name, right_size, _ = attributes[which]
    if size != right_size:
        return refuse(INVALID_VALUE, f"{name} takes {right_size} bytes, not {size}")
    value = int.from_bytes(ctypes.string_at(address, size), "little")
    if name in CHOICES and value not in CHOICES[name]:
        return refuse(NOT_SUPPORTED, f"{name} {value} is not modelled")
    objects[handle][name] = value
    return SUCCESS


def cublasLtCreate(out: Word) -> int:
    return create(out, "library")


def cublasLtMatmulDescCreate(out: Word, compute: Int, scale: Int) -> int:
    return create(out, {"compute": compute, "scale": scale, **defaults(PRODUCT)})


def cublasLtMatmulDescSetAttribute(handle: Word, which: Int, value: Word, size: Word) -> int:
    return assign(PRODUCT, handle, which, value, size)


def cublasLtMatmulPreferenceCreate(out: Word) -> int:
    return create(out, defaults(PREFERENCE))


def cublasLtMatmulPreferenceSetAttribute(handle: Word, which: Int, value: Word, size: Word) -> int:
    return assign(PREFERENCE, handle, which, value, size)


def cublasLtMatrixLayoutCreate(out: Word, kind: Int, rows: Word, columns: Word, ld: Word) -> int:
    return create(out, Layout(kind, rows, columns, ld))


def check(library: int, description: int, *layouts: int) -> int:
    """Whether these handles describe a product that can be done."""
    if not {library, description, *layouts} <= objects.keys():
        return refuse(INVALID_VALUE, "no such handle")
    product = objects[description]
    a, b, c, d = (objects[handle] for handle in layouts)
    m, k = (a.columns, a.rows) if product["flip_a"] else (a.rows, a.columns)
    also_k, n = (b.columns, b.rows) if product["flip_b"] else (b.rows, b.columns)
    fits = k == also_k and (m, n) == (c.rows, c.columns) == (d.rows, d.columns)
    if not fits or not all(x.is_valid for x in (a, b, c, d)):
        return refuse(INVALID_VALUE, f"the shapes do not fit: {a}, {b}, {c}, {d}")
    allowed = KINDS.get((product["compute"], product["scale"]), ())
    if a.kind != b.kind or c.kind != d.kind or (a.kind, c.kind) not in allowed:
        return refuse(NOT_SUPPORTED, "this mix of types is not modelled")
    return SUCCESS


def cublasLtMatmulAlgoGetHeuristic(
    library: Word, description: Word, a: Word, b: Word, c: Word, d: Word,
    preference: Word, wanted: Int, results: Word, found: Word,
) -> int:  # fmt: skip
    """There is one algorithm. It remembers how aligned the four matrices were promised to be."""
    host_array(found, np.int32)[...] = 0
    if preference not in objects or wanted < 1:
        return refuse(INVALID_VALUE, "the heuristic needs a preference, and room for a result")
    if status := check(library, description, a, b, c, d):
        return status
    result = host_array(results, np.uint64, (RESULT_WORDS,))
    result[...] = 0
    result[:4] = [min(objects[preference][f"alignment_{x}"], WIDEST_LOAD) for x in "abcd"]
    host_array(found, np.int32)[...] = 1
    return SUCCESS


def cublasLtMatmul(
    library: Word, description: Word, alpha: Word,
    a: Word, a_layout: Word, b: Word, b_layout: Word, beta: Word,
    c: Word, c_layout: Word, d: Word, d_layout: Word,
    algorithm: Word, workspace: Word, workspace_size: Word, stream: Word,
) -> int:  # fmt: skip
    """D = alpha·A·B + beta·C, plus a bias that has one element for each row of D."""
    if status := check(library, description, a_layout, b_layout, c_layout, d_layout):
        return status
    promised = host_array(algorithm, np.uint64, (4,)).tolist() if algorithm else [1] * 4
    if 0 in promised:
        return refuse(INVALID_VALUE, "the algorithm is not one that the heuristic gave")
    if any(address % n for address, n in zip((a, b, c, d), promised, strict=True)):
        return refuse(NOT_SUPPORTED, "a matrix is less aligned than the heuristic was told")
    if workspace % 256:
        return refuse(INVALID_VALUE, "the workspace must be aligned to 256 bytes")

    # Copies, since a graph runs after the caller has changed or destroyed its own.
    product = dict(objects[description])
    layouts = [objects[x] for x in (a_layout, b_layout, c_layout, d_layout)]
    scalars = [host_array(x, sum_dtype(product["scale"])).copy() for x in (alpha, beta)]

    def work() -> None:
        device_array(workspace, np.uint8, (workspace_size,))  # raises if it has been freed
        left, right, old, out = map(Layout.at, layouts, (a, b, c if scalars[1] else d, d))
        left = left.T if product["flip_a"] else left
        right = right.T if product["flip_b"] else right
        result = multiply_add(left, right, old, *scalars, product["compute"])
        if product["epilogue"] == ADD_BIAS:
            result += device_array(product["bias"], out.dtype, (len(out), 1)).astype(result.dtype)
        out[...] = result

    return EXECUTION_FAILED if submit(stream, "products", work) else SUCCESS


FUNCTIONS = {name: x for name, x in globals().items() if name.startswith("cublasLt")}
for kind in ("", "MatmulDesc", "MatmulPreference", "MatrixLayout"):
    FUNCTIONS[f"cublasLt{kind}Destroy"] = destroy
