"""cuBLASLt, found and called as a program would on a real GPU."""

import ctypes
from ctypes import byref, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p

import ml_dtypes  # noqa: F401  (it gives NumPy the name bfloat16)
import numpy as np
import pytest

from ..helpers import assert_close, host

KINDS = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
COMPUTE_32F, COMPUTE_64F, COMPUTE_TF32 = 68, 70, 77
TRANSA, TRANSB, EPILOGUE, BIAS_POINTER = 3, 4, 7, 8
RELU, ADD_BIAS = 2, 4
INVALID_VALUE, NOT_SUPPORTED = "status 7", "status 15"


class Library:
    def __init__(self, cupy):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        self.cupy, self.functions = cupy, ctypes.CDLL(load_nvidia_dynamic_lib("cublasLt").abs_path)
        self.handle = self.create("")

    def call(self, name, *args):
        if status := self.functions[f"cublasLt{name}"](*args):
            raise RuntimeError(f"status {status}")

    def create(self, name, *args):
        made = c_void_p()
        self.call(f"{name}Create", byref(made), *args)
        return made

    def assign(self, product, attribute, value):
        size = c_size_t(ctypes.sizeof(value))
        self.call("MatmulDescSetAttribute", product, attribute, byref(value), size)

    def layout(self, x):
        """A row-major matrix is its own transpose in column-major order."""
        columns, rows = x.shape
        sizes = c_uint64(rows), c_uint64(columns), c_int64(rows)
        return self.create("MatrixLayout", KINDS[x.dtype.name], *sizes)

    def multiply(self, x, y, out, flips=(0, 0), bias=None, alpha=1, beta=0, compute=COMPUTE_32F):
        """out = alpha·x·y + beta·out + bias. It destroys its descriptors before it returns."""
        double = compute == COMPUTE_64F
        product = self.create("MatmulDesc", compute, KINDS["float64" if double else "float32"])
        self.assign(product, TRANSA, c_int(flips[1]))
        self.assign(product, TRANSB, c_int(flips[0]))
        if bias is not None:
            self.assign(product, EPILOGUE, c_int(ADD_BIAS))
            self.assign(product, BIAS_POINTER, c_void_p(bias.data.ptr))
        layouts = [self.layout(matrix) for matrix in (y, x, out, out)]
        preference, result, found = self.create("MatmulPreference"), (c_uint64 * 12)(), c_int()
        answer = 1, result, byref(found)
        self.call("MatmulAlgoGetHeuristic", self.handle, product, *layouts, preference, *answer)
        assert found.value == 1

        addresses = [c_void_p(matrix.data.ptr) for matrix in (y, x, out, out)]
        a, b, c, d = zip(addresses, layouts, strict=True)
        alpha, beta = (byref((c_double if double else c_float)(n)) for n in (alpha, beta))
        where = result, None, c_size_t(0), c_void_p(self.cupy.cuda.get_current_stream().ptr)
        self.call("Matmul", self.handle, product, alpha, *a, *b, beta, *c, *d, *where)
        self.call("MatmulPreferenceDestroy", preference)
        self.call("MatmulDescDestroy", product)
        for layout in layouts:
            self.call("MatrixLayoutDestroy", layout)


@pytest.fixture
def library(cupy):
    return Library(cupy)


def normal(cupy, dtype, *shapes):
    rng = np.random.default_rng(0)
    return [cupy.asarray(rng.normal(size=shape).astype(dtype)) for shape in shapes]


@pytest.mark.parametrize("flips", [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize(
    ("dtype", "compute", "tolerance"),
    [
        ("float16", COMPUTE_32F, 1e-3),
        ("bfloat16", COMPUTE_32F, 1e-2),
        ("float32", COMPUTE_32F, 1e-6),
        ("float32", COMPUTE_TF32, 2e-3),
        ("float64", COMPUTE_64F, 1e-14),
    ],
)
def test_a_product_with_alpha_beta_and_a_bias(cupy, library, dtype, compute, tolerance, flips):
    shapes = (5, 3) if flips[0] else (3, 5), (4, 5) if flips[1] else (5, 4)
    x, y, out, bias = normal(cupy, dtype, *shapes, (3, 4), (4,))
    left, right = (host(z).T if flip else host(z) for z, flip in zip((x, y), flips, strict=True))
    expected = 2 * left @ right - 0.5 * host(out) + host(bias)
    library.multiply(x, y, out, flips, bias, 2, -0.5, compute)
    assert_close(out, expected, tolerance)


def test_tf32_rounds_and_a_beta_of_zero_ignores_what_was_there(cupy, library):
    x = cupy.asarray(np.float32([[1 + 2**-12]]))
    for compute, expected in ((COMPUTE_TF32, 1), (COMPUTE_32F, 1 + 2**-11)):
        library.multiply(x, x, out := cupy.empty_like(x), compute=compute)
        assert_close(out, [[expected]], 1e-7)


def test_a_graph_keeps_a_products_arguments(cupy, simulator, library):
    x, y, bias = normal(cupy, "float32", (3, 5), (5, 4), (4,))
    out = cupy.zeros((3, 4), np.float32)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        library.multiply(x, y, out, bias=bias, beta=1)
        graph = stream.end_capture()
    assert not out.get().any()
    graph.launch()
    graph.launch()
    assert (simulator.counts["graphs"], simulator.counts["products"]) == (2, 0)
    assert_close(out, 2 * (host(x) @ host(y) + host(bias)))
    del bias
    with pytest.raises(RuntimeError, match="IllegalAddress"):
        graph.launch()


@pytest.mark.parametrize(
    ("attribute", "value", "status"),
    [
        (2, c_int(1), NOT_SUPPORTED),
        (EPILOGUE, c_int(RELU), NOT_SUPPORTED),
        (TRANSA, c_int64(1), INVALID_VALUE),
    ],
)
def test_what_is_not_modelled_is_refused(library, attribute, value, status):
    product = library.create("MatmulDesc", COMPUTE_32F, KINDS["float32"])
    with pytest.raises(RuntimeError, match=status):
        library.assign(product, attribute, value)


def test_wrong_shapes_types_and_alignment_are_refused(cupy, library):
    x, y, out = normal(cupy, "float32", (3, 5), (5, 4), (3, 4))
    with pytest.raises(RuntimeError, match=INVALID_VALUE):
        library.multiply(x, y, out, flips=(1, 0))
    with pytest.raises(RuntimeError, match=NOT_SUPPORTED):
        library.multiply(x, y, out, compute=COMPUTE_64F)
    with pytest.raises(RuntimeError, match=NOT_SUPPORTED):
        library.multiply(x[1:], y, out[1:])
