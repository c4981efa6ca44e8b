"""16-bit floats, integers and complex numbers."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import minitransformer as mt
from minitransformer.nn import functional as F

from ..helpers import assert_close, host, leaf

halves = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


# All of these choose with `np.where`, which CuPy has for float16 but not for bfloat16.
# Each is given with its values and its gradient at [[-2, 0], [1, 3]].
CHOOSING = {
    "where": (lambda x: mt.where(x > 0, x, -1), [-1, -1, 1, 3], [0, 0, 1, 1]),
    "clip": (lambda x: x.clip(-1, 2), [-1, 0, 1, 2], [0, 1, 1, 0]),
    "tril": (lambda x: np.tril(x, -1), [0, 0, 1, 0], [0, 0, 1, 0]),
    "triu": (np.triu, [-2, 0, 0, 3], [1, 1, 0, 1]),
    "leaky_relu": (lambda x: F.leaky_relu(x, 0.25), [-0.5, 0, 1, 3], [0.25, 0.25, 1, 1]),
    "softplus": (F.softplus, [0.127, 0.693, 1.313, 3.049], [0.119, 0.5, 0.731, 0.953]),
    "sigmoid": (mt.Tensor.sigmoid, [0.119, 0.5, 0.731, 0.953], [0.105, 0.25, 0.197, 0.045]),
}


@pytest.mark.simulated
@halves
@pytest.mark.parametrize("name", CHOOSING)
def test_choosing_keeps_a_16_bit_dtype(plain_device, name, dtype):
    f, values, slopes = CHOOSING[name]
    x = leaf([[-2, 0], [1, 3]], plain_device, dtype)
    out = f(x)
    out.backward(np.ones((2, 2)))
    nested = mt.grad(lambda y: f(y).sum())(x)  # here the pullbacks run on Tensors
    for found, expected in ((out, values), (x.grad, slopes), (nested, slopes)):
        assert found.dtype == dtype
        assert_close(host(found).ravel(), expected, 0.005)


@pytest.mark.simulated
def test_choosing_between_bfloat16_and_float32_gives_float32(plain_device):
    narrow, wide = leaf([1, 1], plain_device, ml_dtypes.bfloat16), leaf(1.001, plain_device, "f")
    out = mt.where([True, False], narrow, wide)
    assert out.dtype == np.float32
    assert_close(out, [1, 1.001], 1e-7)


@halves
def test_16_bit_sums_lose_nothing(device, dtype):
    def ones(*shape):
        return leaf(np.ones(shape), device, dtype)

    uses = [
        lambda x: ones(4096, 1) + x,
        lambda x: F.linear(ones(4096, 1), ones(1, 1), x),
        lambda x: F.layer_norm(ones(4096, 1), ones(1), x),
        lambda x: x[np.zeros(4096, int)],
        lambda x: F.embedding(np.zeros(4096, int), x[None]),
        lambda x: np.cumsum(np.pad(x, (0, 4095))),
        lambda x: ones(4096, 1) @ x,
    ]
    for use in uses:
        total = use(x := ones(1)).sum()
        total.backward()
        assert (total.dtype, x.grad.dtype, host(x.grad)) == (dtype, dtype, 4096)
    assert ones(4096).sum().item() == np.cumsum(ones(4096))[-1].item() == 4096


@halves
def test_a_16_bit_leaf_that_is_used_many_times_gets_every_share(dtype):
    x = leaf([1.0], dtype=dtype)
    mt.concatenate([x] * 4096).sum().backward()
    assert x.grad == 4096


@halves
def test_many_tied_16_bit_values_share_the_gradient(dtype):
    x = leaf(np.zeros(2**17), dtype=dtype)
    x.max().backward()
    assert host(x.grad).sum() == 1
    assert leaf([300, -300] + [0] * 6, dtype=dtype).std().item() == 150


INTEGERS = hnp.arrays(st.sampled_from([np.uint8, np.int8, np.uint16, np.int32, np.int64, bool]), 3)


@given(x=INTEGERS)
def test_integers_give_numpys_values(x):
    for f in (
        *(np.sum, np.prod, np.cumsum, np.sort, np.max, np.mean, np.var, np.std, np.linalg.norm),
        *(lambda x: np.minimum(x, x[::-1]), lambda x: np.clip(x, x[0], x[1]), np.diag),
        *(lambda x: np.pad(x, 1), lambda x: np.tril(np.tile(x, (2, 1)))),
    ):
        np.testing.assert_allclose(f(mt.tensor(x)).numpy(), f(x), 1e-6)
    with np.errstate(over="ignore"):
        assert_close(mt.tensor(x).sigmoid(), 1 / (1 + np.exp(-x.astype(float))), 1e-3)


def test_a_python_float_keeps_its_digits_beside_integers():
    assert (mt.tensor([1]) * 0.1).item() == 0.1
    assert (mt.tensor([True]) * 0.5).dtype == np.float32


def test_complex_numbers_are_refused():
    x = leaf([1.0])
    for use in (
        lambda: x * 1j,
        lambda: x + np.array([1j]),
        lambda: x.astype(complex),
        lambda: mt.tensor(1j),
    ):
        with pytest.raises(TypeError, match="real"):
            use()


@pytest.mark.parametrize("other", [0.5, np.sqrt(64), 3, np.array([1, 2]), [1.0, 2.0], True])
def test_float32_stays_float32(other):
    x = mt.tensor([1.0, 2.0], requires_grad=True)
    y = x * other + other / x + (other - x) + x**other + other**x + mt.maximum(other, x)
    y = y + mt.where(x > 1, x, other)
    y.mean().backward()
    assert y.dtype == x.grad.dtype == np.float32


def test_a_float16_mean_does_not_overflow():
    mean = mt.tensor(np.full(70_000, 100, np.float16)).mean()
    assert (mean.item(), mean.dtype) == (100, np.float16)


@pytest.mark.parametrize("name", ["total", "add", "label_smoothed_kl"])
def test_a_float16_op_of_ones_own_computes_in_float32_whatever_its_name(name):
    def rule(a, b, c):
        return a + b - c, lambda grad: (grad, grad, -grad)

    rule.__name__, x = name, mt.tensor(60_000, dtype=np.float16)
    assert (y := mt.op(rule)(x, x, x)).item() == 60_000 and y.dtype == np.float16
