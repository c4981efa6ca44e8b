"""Plain CuPy against NumPy. If these pass, suspect your own code before the simulator."""

import ml_dtypes  # noqa: F401  (it gives NumPy the name bfloat16)
import numpy as np
import pytest

from ..devices import SIMULATES_ALL

TOLERANCES = {"float64": 1e-12, "float32": 1e-5, "float16": 2e-2, "bfloat16": 1e-1}
# Every expression has kernels to compile, so an ordinary run takes only these.
QUICK = [
    ("x / (abs(y) + 1)", "float16"),
    ("np.exp(x)", "bfloat16"),
    ("x[0] @ y[0].T", "bfloat16"),
    ("x @ y.transpose(0, 2, 1)", "float32"),
    ("x.argsort(1)", "float64"),
    ("n // 7", "float32"),
]
ANY_FLOAT = [
    *("x + y[0]", "x * 2 - y / 3", "x / (abs(y) + 1)", "np.floor(x * 4)", "np.sqrt(abs(x))"),
    *("np.exp(x)", "np.tanh(x)", "np.log(abs(x) + 0.5)", "np.maximum(x, y)"),
    *("x.sum(-1)", "x.sum(0)", "x.mean(-1)", "(x > 0).sum()", "np.isfinite(x / y).all()"),
    *("x.max(-1)", "x.min(1)", "x.max()", "x.argmax(-1)", "x.argmax()"),
    *("x[0] @ y[0].T", "x[0].T @ y[0]", "x.astype(np.int32)", "x.astype(np.float16)"),
    *("x[:, ids]", "x[x > 0]", "np.where(x > y, x, -y)"),
    *("x.transpose(2, 0, 1).copy()", "np.concatenate([x, y], 1)"),
]
WIDE_FLOATS = [
    *("x @ y.transpose(0, 2, 1)", "x @ y[0].T", "np.einsum('abc,abc->b', x, y)"),
    *("np.sin(x * 1e6)", "np.cos(x)", "np.arctan2(x, y)", "np.log1p(abs(x))", "np.expm1(x)"),
    *("abs(x) ** y", "x ** 3", "x % 0.25", "np.clip(x, -1, 0.5)", "np.sign(x)"),
    *("x.cumsum()", "x.cumsum(1)", "x.var(-1)", "x.sum()", "x[0, 0].prod()"),
    *("np.sort(x)", "x.argsort(1)", "np.sort(np.partition(x, 3)[..., :4])"),
    "np.take_along_axis(x, x.argsort(), -1)",
]
INTEGERS = [
    *("n // 7", "n % -5", "n * n", "n >> 3", "n ^ ~n", "n.astype(np.int8) * 3"),
    *("n.astype(np.int32).sum(-1)", "abs(n).max(0)", "(n > 0).any(-1)", "n[0] @ n[1].T"),
    *("np.bincount(ids)", "np.unique(n)", "np.nonzero(n > 0)[1]", "np.lexsort(n[0])"),
    *("n.astype(np.float32)", "(n.astype(np.uint64) << 40) * 0x9E3779B97F4A7C15 >> 31"),
]
ALL = [
    *((code, dtype) for code in ANY_FLOAT for dtype in TOLERANCES),
    *((code, dtype) for code in WIDE_FLOATS for dtype in ("float32", "float64")),
    *((code, "float32") for code in INTEGERS),
]


@pytest.mark.parametrize(("code", "dtype"), ALL if SIMULATES_ALL else QUICK)
def test_cupy_agrees_with_numpy(cupy, code, dtype):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 3, 5, 70)).astype(dtype)
    on_host = {"x": x, "y": y, "n": rng.integers(-999, 999, x.shape), "ids": np.array([4, 0, 4, 2])}
    on_device = {name: cupy.asarray(array) for name, array in on_host.items()}
    found = eval(code, {"np": np, **on_device}).get()
    expected = np.asarray(eval(code, {"np": np, **on_host}))
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(found, expected, strict=True)
    else:
        tolerance = TOLERANCES[dtype]
        np.testing.assert_allclose(found.astype(float), expected.astype(float), *[tolerance] * 2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_atomic_adds(cupy, dtype):
    total = cupy.zeros(3, dtype)
    cupy.add.at(total, cupy.asarray(np.arange(300) % 2), 1)
    assert total.tolist() == [150, 150, 0]


@pytest.mark.parametrize(
    ("action", "expected"),
    [
        (lambda x: x + x, {"launches": 1}),
        (lambda x: x.astype(np.float64), {"launches": 1, "float64": 1}),
        (lambda x: x @ x, {"products": 1}),
        (lambda x: x.sum(), {"cub": 1}),
        (lambda x: np.copyto(x[0], x[1]), {"copies": 1}),
        (lambda x: x.fill(0), {"memsets": 1}),
        (lambda x: x[np.array([1, 0])], {"uploads": 1, "launches": 1}),
        (lambda x: float(x[0, 0]), {"downloads": 1, "waits": 1}),
        (lambda x: bool(x[0, 0]), {"downloads": 1, "waits": 1}),
    ],
)
def test_what_the_device_is_asked_to_do_is_counted(cupy, simulator, action, expected):
    x = cupy.ones((2, 2), np.float32)
    simulator.reset()
    action(x)
    assert {name: n for name, n in simulator.counts.items() if name != "mallocs"} == expected


@pytest.mark.parametrize("mistake", [lambda x: x + np.ones(2), lambda x: np.asarray(x)])
def test_host_and_device_arrays_do_not_mix(cupy, mistake):
    with pytest.raises(TypeError):
        mistake(cupy.zeros(2))


def test_an_array_on_another_gpu_is_refused_until_it_is_copied(cupy):
    x = cupy.ones(2, np.float32)
    with cupy.cuda.Device(1):
        with pytest.raises(ValueError, match="different from the current device"):
            x + x
        assert (cupy.asarray(x) + 1).tolist() == [2, 2]


def test_new_memory_is_nan(cupy):
    assert np.isnan(cupy.empty(3).get()).all()


def test_cublas_has_a_handle(cupy):
    assert cupy.cuda.device.get_cublas_handle()
