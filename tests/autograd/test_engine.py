import gc
import threading
import weakref

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn, optim

from ..helpers import assert_close, leaf, padded_ids, small_model


def test_a_value_used_twice_gets_both_gradients(plain_device):
    a = leaf(1.0, plain_device)
    b = a + a
    (b + b).backward()
    assert_close(a.grad, 4.0, 0)


def test_a_long_chain_neither_recurses_nor_overflows_when_freed():
    x = y = leaf(1.0)
    for _ in range(100_000):
        y = y + 1
    y.backward()
    assert x.grad == 1
    last = weakref.ref(y.node)
    del y
    assert last() is None


def test_backward_twice_is_refused_and_changes_nothing():
    x = leaf([1.0, 2.0])
    shared = x * x
    shared.sum().backward()
    with pytest.raises(RuntimeError, match="already ran"):
        (shared.sum() + x.sum()).backward()
    assert x.grad.tolist() == [2, 4]


def test_two_graphs_from_one_leaf_add():
    x = leaf(3.0)
    first, second = x * 2, x * x
    first.backward()
    second.backward()
    assert x.grad == 8
    assert isinstance(x.grad, np.ndarray)


def test_repeated_indices_add(device):
    x, table = leaf([5.0, 6.0], device), leaf(np.ones((2, 1)), device)
    x[[0, 0, 1]].sum().backward()
    nn.functional.embedding([0, 0, 0, 1], table).sum().backward()
    assert_close(x.grad, [2, 1], 0)
    assert_close(table.grad, [[3], [1]], 0)


def test_changing_an_index_after_the_forward_pass_changes_nothing():
    x, index = leaf([5.0, 6.0]), np.array([0, 0])
    y = x[index].sum()
    index[:] = 1
    y.backward()
    assert x.grad.tolist() == [2, 0]


def test_broadcasting_is_undone():
    a, b = leaf(np.ones((4, 1))), leaf(np.ones((1, 4)))
    (a * b).sum().backward()
    assert_close(a.grad, np.full((4, 1), 4), 0)
    assert_close(b.grad, np.full((1, 4), 4), 0)


@pytest.mark.parametrize(
    ("left", "right", "each"), [((2, 3, 4), (4, 5), 6), ((4,), (4, 5), 1), ((2, 3, 4), (4,), 6)]
)
def test_matmul_sums_over_the_batch(left, right, each):
    weight = leaf(np.ones(right))
    (np.ones(left) @ weight).sum().backward()
    assert_close(weight.grad, np.full(right, each), 0)


def test_powers_at_zero():
    assert mt.grad(lambda x: x**0)(0.0) == 0
    x, y = leaf(0.0), leaf([0.0, 2.0])
    (x**y).sum().backward()
    assert x.grad == 0 and y.grad.tolist() == [0, 0]


def test_four_derivatives_of_a_bell_curve():
    f, found = lambda x: np.exp(-(x**2)), []
    for _ in range(4):
        f = mt.grad(f)
        found.append(f(0.0))
    assert found == [0, -2, 0, 12]
    assert all(type(value) is np.ndarray for value in found)


def test_nested_levels_are_not_confused():
    assert mt.grad(lambda x: x * mt.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert mt.grad(lambda x: x * mt.grad(lambda y: x * y)(2.0))(3.0) == 6


def test_grad_of_a_function_that_closes_over_parameters_gives_an_array():
    layer = nn.Linear(2, 1)
    with pytest.warns(UserWarning, match="pass a Tensor") as caught:
        found = mt.grad(lambda x: layer(x).sum())(np.ones(2, np.float32))
    assert {warning.filename for warning in caught} == {__file__}
    assert type(found) is np.ndarray and found.dtype == np.float32
    assert_close(found, layer.weight.data[0])
    assert layer.weight.grad is None


def test_grad_of_a_tensor_can_be_differentiated_by_backward():
    x = leaf([1.0, 2.0])
    mt.grad(lambda x: (x**3).sum())(x).sum().backward()
    assert x.grad.tolist() == [6, 12]


def test_grad_edge_cases():
    assert mt.grad(lambda x: 7.0)(np.ones(2)).tolist() == [0, 0]
    assert mt.grad(lambda x, scale: x * x * scale)(3, scale=2) == 12
    with mt.no_grad():
        assert mt.grad(lambda x: x * x)(3.0) == 6
    with pytest.raises(ValueError, match=r"scalar.*\(2,\)"):
        mt.grad(lambda x: x)(np.ones(2))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_share_the_gradient(dtype):
    x, a, b = (leaf([3.0, 3.0], dtype=dtype) for _ in range(3))
    (x.max() + mt.maximum(a, b).sum()).backward()
    assert x.grad.tolist() == a.grad.tolist() == b.grad.tolist() == [0.5, 0.5]
    assert x.grad.dtype == dtype


@pytest.mark.parametrize("other", [0.5, np.sqrt(64), 3, np.array([1, 2]), [1.0, 2.0], True])
def test_float32_stays_float32(other):
    x = mt.tensor([1.0, 2.0], requires_grad=True)
    y = x * other + other / x + (other - x) + x**other + other**x + mt.maximum(other, x)
    y = y + mt.where(x > 1, x, other)
    y.mean().backward()
    assert y.dtype == x.grad.dtype == np.float32


def test_gradients_do_not_share_memory():
    a, b, upstream = leaf([1.0]), leaf([1.0]), np.ones(1)
    (a + b).backward(upstream)
    a.grad *= 10
    assert b.grad == 1 and upstream == 1


@pytest.mark.parametrize("write", ["step", "load"])
def test_a_graph_older_than_its_weights_is_refused(write):
    layer = nn.Linear(2, 2)
    layer(np.ones((1, 2), np.float32)).sum().backward()
    old = layer(layer(np.ones((1, 2), np.float32))).sum()
    if write == "step":
        optim.Adam(layer.parameters(), 0.1).step()
    else:
        layer.load_state_dict(layer.state_dict())
    with pytest.raises(RuntimeError, match="changed after the forward pass"):
        old.backward()


def test_one_dropout_called_twice_uses_each_calls_own_mask(device):
    a, b, dropout = leaf(np.ones(64), device), leaf(np.ones(64), device), nn.Dropout(0.5)
    first, second = dropout(a), dropout(b)
    (first + second).sum().backward()
    assert_close(a.grad, first, 0)
    assert_close(b.grad, second, 0)
    assert (first.numpy() != second.numpy()).any()


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("runs_backward", [False, True])
def test_a_graph_has_no_reference_cycles(kernels, runs_backward):
    model, ids = small_model(dropout=0.1, attention_dropout=0.1), padded_ids([4, 2])
    gc.collect()
    gc.disable()
    try:
        with mt.use_kernels(kernels):
            loss = mt.checkpoint(model.loss, ids, ids, ids) + model.loss(ids, ids, ids)
            if runs_backward:
                loss.backward()
        del loss
        assert gc.collect() == 0
    finally:
        gc.enable()


def test_backward_frees_what_pullbacks_hold():
    middle = leaf(np.ones(3)).exp()
    loss, held = middle.sum(), weakref.ref(middle.data)
    del middle
    assert held() is not None
    loss.backward()
    assert held() is None


def test_no_grad_belongs_to_one_thread():
    x, seen = leaf(1.0), []
    with mt.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
    assert seen == [True, False]
    assert (x * 2).requires_grad


def test_tensor_copies_and_chooses_a_dtype():
    array = np.zeros(2)
    x = mt.tensor(array)
    array += 1
    assert x.numpy().tolist() == [0, 0]
    dtypes = [mt.tensor(data).dtype for data in (array, 1.0, [1.0], [1], [True], np.float64(1))]
    assert dtypes == [np.float64, np.float32, np.float32, np.int64, bool, np.float64]
    assert mt.tensor(0.1, dtype=np.float64).item() == 0.1


def test_comparisons_with_anything_on_either_side():
    x = leaf([1.0, 2.0, 3.0])
    assert (x > 2).numpy().tolist() == (np.full(3, 2) < x).numpy().tolist() == [False, False, True]
    assert x[(x >= 2) & ~(x == 3)].numpy().tolist() == [2]
    assert not (x != x).requires_grad


def test_retain_grad_keeps_an_intermediate_gradient():
    x = leaf(2.0)
    kept, other = x * 3, x * 5
    kept.retain_grad()
    (kept * other).backward()
    assert (kept.grad, other.grad, x.grad) == (10, None, 60)


def test_a_user_op_runs_on_every_device_and_nests(plain_device):
    @mt.op
    def softplus(x, *, beta):
        return np.log(1 + np.exp(beta * x)) / beta, lambda grad: (grad / (1 + np.exp(-beta * x)),)

    x = leaf([0.0, 1.0], plain_device)
    assert mt.gradcheck(lambda x: softplus(x, beta=2.0), [x])
    assert mt.gradcheck(mt.grad(lambda x: softplus(x, beta=2.0).sum()), [x])


@pytest.mark.parametrize(
    ("pullback", "message"),
    [
        (lambda grad: grad, "tuple of 1"),
        (lambda grad: (grad, grad), "tuple of 1"),
        (lambda grad: (grad[0],), r"shape \(3,\) for an input of shape \(2, 3\)"),
        (lambda grad: (grad.T,), r"shape \(3, 2\)"),
        (lambda grad: (None,), "floats, not NoneType"),
        (lambda grad: (grad > 0,), "floats, not bool"),
    ],
)
def test_a_bad_pullback_is_named(pullback, message):
    @mt.op
    def faulty(x):
        return x, pullback

    with pytest.raises((TypeError, ValueError), match=f"pullback of faulty.*{message}"):
        faulty(leaf(np.ones((2, 3)))).sum().backward()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: x @ x, r"matmul of \(2, 3\) on cpu and \(2, 3\)"),
        (lambda x: x + x.T, r"add of \(2, 3\) on cpu and \(3, 2\)"),
        (lambda x: x.backward(), "needs a scalar"),
        (lambda x: x.backward(np.ones(3)), r"shape \(3,\) for \(2, 3\)"),
        (lambda x: x.detach().sum().backward(), "requires_grad=True"),
        (lambda x: np.asarray(x), "lose the gradient"),
        (lambda x: mt.stack([x, x.T]), "one shape"),
        (lambda x: mt.tensor([1], requires_grad=True), "only floats"),
        (lambda x: mt.tensor("one"), "holds numbers"),
        (lambda x: x.to("gpu"), "unknown device 'gpu'"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        mistake(leaf(np.ones((2, 3))))


def test_loading_over_a_frozen_weight_leaves_an_older_graph_right():
    layer, x = nn.Linear(2, 1, bias=False), leaf([1.0, 1.0], dtype=np.float32)
    layer.weight.requires_grad = False
    y, before = layer(x), layer.state_dict()["weight"]
    layer.load_state_dict({"weight": np.full((1, 2), 7)})
    y.backward()
    assert_close(x.grad, before[0], 0)


def test_changing_a_condition_after_the_forward_pass_changes_nothing():
    x, condition = leaf([1.0]), np.array([True])
    y = mt.where(condition, x, 0)
    condition[0] = False
    y.backward()
    assert x.grad == 1


def test_a_float16_mean_does_not_overflow():
    mean = mt.tensor(np.full(70_000, 100, np.float16)).mean()
    assert (mean.item(), mean.dtype) == (100, np.float16)


def test_a_tensor_serves_as_a_number_and_as_a_keyword():
    x, zero, one = leaf([5.0, 6.0]), mt.tensor(0), mt.tensor(1)
    assert x[[one, zero]].numpy().tolist() == [6, 5] and x[zero:one].shape == (1,)
    assert (int(x[1]), f"{x[0]:.2f}") == (6, "5.00")

    @mt.op
    def scale(x, *, by):
        return x * by, lambda grad: (grad * by,)

    scale(x, by=mt.tensor(2.0)).sum().backward()
    assert x.grad.tolist() == [2, 2]
    with pytest.raises(TypeError, match="keyword gets no gradient"):
        scale(x, by=x)
