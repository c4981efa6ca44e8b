"""NumPy's functions at their edges. The op table has the ordinary cases."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra import numpy as hnp

import minitransformer as mt
from minitransformer.nn import functional as F
from minitransformer.support.modes import temporarily
from minitransformer.support.slots import observer

from ..helpers import assert_close, leaf
from ..op_table.numpy_functions import EINSUMS

X = np.random.default_rng(0).standard_normal((2, 3, 4))


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0]),
        (lambda x: np.linalg.norm(x, 3), [0, 0], [0, 0]),
        (np.std, [2, 2, 2], [0, 0, 0]),
        (np.prod, [0, 3], [3, 0]),
        (np.prod, [0, 0, 3], [0, 0, 0]),
        (lambda x: np.minimum(x[0], x[1]), [1, 1], [0.5, 0.5]),
        (lambda x: np.clip(x, 0, 1).sum(), [-1, 0, 1, 2], [0, 1, 1, 0]),
        (lambda x: np.sort(x) @ [1, 2, 3], [5, 5, 0], [2, 3, 1]),
        (lambda x: np.logaddexp(x[0], x[1]), [1e30, 1e30], [0.5, 0.5]),
        (lambda x: np.logaddexp(x[0], x[1]), [-np.inf, -np.inf], [0.5, 0.5]),
        (F.logsumexp, [1e4, 1e4, -np.inf], [0.5, 0.5, 0]),
        (lambda x: F.softplus(x).sum(), [-1e4, 0, 1e4], [0, 0.5, 1]),
        (lambda x: F.gelu(x).sum(), [-1e4, 0, 1e4], [0, 0.5, 1]),
        (lambda x: F.silu(x).sum(), [-1e4, 0, 1e4], [0, 0.5, 1]),
        (lambda x: F.cross_entropy(x, 1), [1e4, -1e4, -np.inf], [1, -1, 0]),
        (
            lambda x: F.binary_cross_entropy_with_logits(x, [0, 1, 1], "sum"),
            [1e4, -1e4, 0],
            [1, -1, -0.5],
        ),
    ],
)
def test_gradients_at_the_edges(plain_device, f, x, expected):
    f(x := leaf(x, plain_device, np.float32)).backward()
    assert_close(x.grad, expected, 1e-6)


def test_second_derivatives_at_zeros_and_ties():
    assert mt.hessian(np.prod)(np.array([0.0, 0.0, 3.0]))[0].tolist() == [0, 3, 0]
    assert mt.hessian(F.softplus)(0.0) == 0.25
    assert mt.hessian(F.gelu)(0.0) == pytest.approx((2 / np.pi) ** 0.5, 1e-10)


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 3e-7), (np.float64, 1e-14)])
def test_gelu_is_exact_to_rounding(dtype, error):
    x = np.linspace(-40, 40, 8001).astype(dtype)
    expected = torch.nn.functional.gelu(torch.tensor(x).double()).numpy()
    assert (np.abs(F.gelu(x).numpy() - expected) <= error * np.maximum(np.abs(x), 1)).all()


@pytest.mark.parametrize(
    "f",
    [
        *(np.argmax, np.argmin, np.argsort, np.any, np.all, np.isnan, np.isfinite, np.shape),
        lambda x: x.argmax(-1, keepdims=True),
        lambda x: x.argsort(None),
        lambda x: (x > 0).all((0, 1)),
        lambda x: np.allclose(x, x + 0.1, atol=0.2),
        lambda x: np.sum(x, 0, np.float32),
        lambda x: np.std(x, (0, -1), None, None, 1, True),
        lambda x: np.cumsum(x),
        lambda x: np.sort(x, None),
        lambda x: np.clip(x, max=0.5),
        lambda x: np.clip(x, 1, -1),
        lambda x: np.linalg.norm(x, "fro", (0, 2)),
        lambda x: np.linalg.norm(x, 0, 1),
        lambda x: np.pad(x, (1, 2), constant_values=((1, 2), (3, 4), (5, 6))),
        lambda x: np.reshape(x, (4, 6), "F"),
        lambda x: np.einsum(x, [0, ..., 1], x, [0, ..., 2], [2, ..., 1]),
        lambda x: np.array_split(x, 3, -1)[0],
        lambda x: np.dot(x, 2),
        lambda x: x.repeat(2, 1).squeeze().ravel().dot(np.ones(48).tolist()),
    ],
)
def test_numpys_arguments_give_numpys_values(plain_device, f):
    assert_close(f(leaf(X, plain_device)), f(X), 1e-6)


@pytest.mark.parametrize("subscripts", EINSUMS)
def test_every_einsum_in_the_table(plain_device, subscripts):
    sizes, rng = {"i": 2, "j": 3, "k": 2, "l": 2, "1": 1}, np.random.default_rng(0)
    arrays = [rng.standard_normal([sizes[k] for k in x]) for x in EINSUMS[subscripts].split(" ")]
    inputs = [leaf(x, plain_device) for x in arrays]
    assert_close(np.einsum(subscripts, *inputs), np.einsum(subscripts, *arrays), 1e-12)
    assert mt.gradcheck(lambda *xs: np.einsum(subscripts, *xs), inputs)


def test_an_einsum_that_is_a_matrix_product_is_one():
    a, used = leaf(np.ones((3, 3))), []
    with temporarily(observer, lambda rule: used.append(rule.__name__) or rule):
        np.einsum("ij,jk->ik", a, a)
    assert used == ["matmul"]

    a = leaf(np.ones((2, 200, 200)))
    tracemalloc.start()
    np.einsum("bij,bkj,k->bi", a, a, a[0, 0]).sum().backward()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * a.data.nbytes


def test_threads_may_share_the_pullback_of_a_split():
    _, pullback = mt.vjp(lambda x: np.split(x, 4), np.ones(8))
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            found = list(pool.map(lambda i: pullback([np.full(2, i * 1.0)] * 4)[0], range(1000)))
    finally:
        sys.setswitchinterval(before)
    assert (np.array(found) == np.arange(1000)[:, None]).all()


@pytest.mark.parametrize(
    ("habit", "pointer"),
    [
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: x.argmax(dim=1), "axis="),
        (lambda x: F.softmax(x, dim=1), "axis="),
        (lambda x: mt.concatenate([x], dim=1), "axis="),
        (lambda x: x.mean(1, keepdim=True), "keepdims="),
        (lambda x: x.view(-1), "reshape"),
        (lambda x: x.size(), r"x\.shape"),
        (lambda x: x.unsqueeze(0), "expand_dims"),
        (lambda x: x.permute(2, 0, 1), "transpose"),
        (lambda x: x.masked_fill(x > 0, 0), "where"),
        (lambda x: x.clamp(0, 1), "clip"),
        (lambda x: x.cuda(), r'to\("cuda"\)'),
        (lambda x: x.transpose(1, 2), "swapaxes"),
        (lambda x: x.flatten(1), "reshape"),
        (np.arcsin, "np.arcsin does not take Tensors"),
        (np.linalg.inv, "np.linalg.inv does not take Tensors"),
        (np.add.reduce, "np.add.reduce does not take Tensors"),
        (lambda x: np.ones(4).__iadd__(x), "cannot write a Tensor into an array"),
        (lambda x: np.sum(x, out=np.ones(())), "np.sum.*out="),
        (lambda x: np.sum(x, where=True), "np.sum.*where"),
        (lambda x: np.pad(x, 1, "edge"), "np.pad.*edge"),
        (lambda x: np.linalg.norm(x[0], 2), "neither a vector norm nor Frobenius"),
        (lambda x: np.einsum("ijk,ikj", x, x), "do not fit"),
        (lambda x: np.split(x, 3), "equal division"),
    ],
)
def test_a_habit_or_a_gap_gets_a_pointer(habit, pointer):
    with pytest.raises((TypeError, ValueError, AttributeError), match=pointer):
        habit(leaf(X))


@pytest.mark.parametrize(
    "choose",
    [
        mt.Tensor.relu,
        F.relu,
        lambda x: mt.maximum(x, 0),
        lambda x: -np.minimum(-x, 0),
        lambda x: x.clip(0),
        lambda x: np.pad(x[None], ((0, 1), (0, 0))).max(0),
    ],
)
def test_what_was_not_chosen_gets_zero_even_from_an_infinite_gradient(device, choose):
    x = leaf([-1.0, 4.0], device)
    with np.errstate(divide="ignore"):
        choose(x).sqrt().sum().backward()
    assert_close(x.grad, [0, 0.25], 0)


def test_a_variance_with_no_degrees_of_freedom_is_nan():
    values = [leaf([1.0, 3.0]).var(ddof=n) for n in (2, 3)] + [leaf([]).var(), leaf([]).std(ddof=1)]
    assert all(np.isnan(value.item()) for value in values)


@given(
    shape=hnp.array_shapes(min_dims=2, max_dims=3, min_side=0, max_side=2).filter(lambda s: 0 in s)
)
def test_an_empty_axis_gives_numpys_shape(device, shape):
    for f in (
        *(lambda x, f=f: f(x, -1) for f in (np.sum, np.prod, np.cumsum, np.sort, np.flip)),
        *(lambda x, f=f: f(x, 1) for f in (np.roll, np.repeat, np.tile, np.pad, np.tril, np.trace)),
        *(
            np.ravel,
            np.linalg.norm,
            lambda x: np.einsum("...i,...i", x, x),
            lambda x: np.outer(x, x),
        ),
    ):
        out = f(x := leaf(np.ones(shape), device))
        assert_close(out, f(np.ones(shape)), 0)
        out.sum().backward()
        assert x.grad.shape == shape
    for f in (F.softmax, F.log_softmax, F.gelu, F.relu, lambda x: F.dropout(x, 0.5)):
        assert f(x).shape == shape
    assert F.logsumexp(x).shape == shape[:-1]
    assert F.linear(x, leaf(np.ones((3, shape[-1])), device)).shape == (*shape[:-1], 3)
