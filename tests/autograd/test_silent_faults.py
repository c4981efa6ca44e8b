"""Inputs on which an engine can give a wrong answer and no warning."""

import asyncio
import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import minitransformer as mt
from minitransformer import explain, nn, optim
from minitransformer.nn import functional as F

from ..helpers import assert_close, host, leaf, spawn

halves = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


@given(threads=st.integers(2, 8))
def test_every_threads_gradient_arrives(threads):
    x = leaf(np.zeros(20_000))  # so large that NumPy lets go of the GIL as it adds
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda _: x.sum().backward(), range(100)))
    assert (x.grad == 100).all()


@given(
    how=st.sampled_from([copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]),
    kind=st.sampled_from([nn.Parameter, mt.tensor]),
    dtype=st.sampled_from([np.float16, np.float32, np.float64]),
)
def test_a_copy_of_a_leaf_is_a_fresh_leaf(how, kind, dtype):
    x = kind(np.array([5.0], dtype), requires_grad=True)
    x.mark_written()
    twin = how(x)
    ((twin * 2) * twin).sum().backward()
    assert type(twin) is type(x) and twin.grad == 20 and x.grad is None


def test_a_pickled_module_has_the_right_gradient_in_a_new_process():
    for _ in range(50):  # so that this process's clock is ahead of the new one's
        layer = nn.Linear(1, 1, bias=False)
        layer.load_state_dict({"weight": [[5.0]]})
    program = "import pickle, sys; w = pickle.load(sys.stdin.buffer).weight\n"
    program += "(w * 10 * w).sum().backward(); print(w.grad.item())"
    assert float(spawn([sys.executable, "-c", program], input=pickle.dumps(layer)).stdout) == 100


def test_an_update_in_place_is_made_under_no_grad_and_refused_outside(plain_device):
    layer, w = nn.Linear(2, 2).to(plain_device), leaf([1.0], plain_device)
    params, before = [*layer.parameters(), w], layer.state_dict()["weight"]
    sum(p.sum() for p in params).backward()
    old = (w * w).sum()
    for p in params:
        with pytest.raises(RuntimeError, match="no_grad"):
            p -= 0.5 * p.grad
    with mt.no_grad():
        layer.weight *= 0.5
        for p in params:
            p -= 0.25 * p.grad
        with pytest.raises(ValueError, match="shape"):
            w += mt.tensor([1.0, 2.0], device=plain_device)
    assert_close(layer.state_dict()["weight"], before / 2 - 0.25)
    assert w.item() == 0.75
    with pytest.raises(RuntimeError, match="changed after"):
        old.backward()


def test_a_running_total_may_start_as_a_leaf():
    total = x = leaf(3.0)
    total += x * x
    total.backward()
    assert (x.item(), x.grad) == (3, 7)


def test_replacing_a_parameter_with_a_tensor_warns():
    layer = nn.Linear(2, 2)
    with pytest.warns(UserWarning, match="weight was a Parameter"):
        layer.weight = layer.weight * 0.5


def test_a_gradient_penalty_on_a_tensor_reaches_the_parameters():
    w = leaf(3.0)
    (mt.grad(lambda x: w * x * x)(mt.tensor(2.0)) ** 2).backward()
    assert w.grad == 96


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
    assert float(leaf([300, -300] + [0] * 6, dtype=dtype).std()) == 150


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


def test_a_variance_with_no_degrees_of_freedom_is_nan():
    values = [leaf([1.0, 3.0]).var(ddof=n) for n in (2, 3)] + [leaf([]).var(), leaf([]).std(ddof=1)]
    assert all(np.isnan(value.item()) for value in values)


def test_no_grad_covers_generators_and_coroutines_and_not_their_callers():
    x = leaf(1.0)

    @mt.no_grad()
    def numbers():
        sent = yield x * 2
        try:
            yield x * sent
        except KeyError:
            yield x * 5

    each = numbers()
    found = [next(each), x * 2, each.send(3), each.throw(KeyError())]
    assert [(y.item(), y.requires_grad) for y in found] == [(2, 0), (2, 1), (3, 0), (5, 0)]

    @mt.no_grad()
    async def later():
        await asyncio.sleep(0)
        return x * 2

    @mt.no_grad()
    async def stream():
        yield x * 2

    async def both():
        return [await later(), *[y async for y in stream()], x * 2]

    assert [y.requires_grad for y in asyncio.run(both())] == [False, False, True]


@pytest.mark.parametrize("length", [128, 129])
@pytest.mark.parametrize("dtype", [bool, np.float64])
def test_changing_a_mask_after_the_forward_pass_changes_nothing(device, length, dtype):
    grads = []
    for changes in (False, True):
        x = leaf(np.random.default_rng(0).standard_normal((length, 2)), device)
        mask = mt.tensor(np.tri(length).astype(dtype), device=device).data
        out = F.scaled_dot_product_attention(x, x, x, mask)
        if changes:
            mask[...] = 1
        out.sin().sum().backward()
        grads.append(x.grad)
    assert_close(*grads, 0)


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


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0), (0, 0)])
def test_attention_over_nothing_gives_zeros(device, queries, keys):
    q, k = (leaf(np.ones((2, n, 4)), device, np.float32) for n in (queries, keys))
    layer = nn.MultiheadAttention(4, 2, 0.1).to(device)
    for out in (F.scaled_dot_product_attention(q, k, k, nn.Mask(after=0)), layer(q, k)):
        assert_close(out, np.zeros((2, queries, 4)), 0)
        out.sum().backward()
    assert not host(q.grad).any() and k.grad.shape == k.shape


def test_a_tensor_is_unequal_to_what_is_no_number():
    assert [leaf([1.0, 2.0]), None, "a"].count(None) == 1 and leaf(1.0) != "a"


def test_modules_that_refer_to_each_other():
    a, b = nn.Linear(1, 1), nn.Linear(1, 1, bias=False)
    a.other, b.others = b, [a, b]
    b.others.append(b.others)
    assert list(a.state_dict()) == ["weight", "bias", "other.weight"]
    assert a.modules() == [a, b] and "(other): Linear" in repr(a.eval())


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_named_and_changes_no_weight(device, kind, bad):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).to(device)
    optimizer, before = kind(model.parameters(), 0.1, max_grad_norm=1.0), model.state_dict()
    model(mt.tensor([1.0, 2.0], device=device)).sum().backward()
    model[1].bias.grad[0] = bad
    with pytest.raises(mt.InputError, match=r"1\.bias"):
        optimizer.step()
    assert all(np.array_equal(x, before[name]) for name, x in model.state_dict().items())
    assert optimizer.steps == 0 and not optimizer.state


def test_find_nan_around_backward_alone_names_the_op():
    loss = leaf([0.0]).sqrt().sum()
    with pytest.raises(explain.NonFiniteError, match="pullback of sqrt"), explain.find_nan():
        loss.backward()
