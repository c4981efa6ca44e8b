import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import minitransformer as mt
from minitransformer import nn

from ..helpers import leaf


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


def test_a_tensor_is_unequal_to_what_is_no_number():
    assert [leaf([1.0, 2.0]), None, "a"].count(None) == 1 and leaf(1.0) != "a"


def test_only_a_tensor_that_requires_a_gradient_holds_one():
    x = mt.tensor([1.0])
    with pytest.raises(RuntimeError, match="can hold a gradient"):
        x.grad = np.ones(1)
    with pytest.raises(RuntimeError, match="retain_grad needs"):
        x.retain_grad()
    x.grad = None  # as `zero_grad` does to a frozen weight
    assert x.grad is None


def test_iterating_gives_rows_that_stay_in_the_graph():
    first, second = x = leaf([[1, 2], [3, 4]])
    (first * second).sum().backward()
    assert x.grad.tolist() == [[3, 4], [1, 2]]


def test_only_one_element_has_a_truth_value():
    assert [bool(mt.tensor(x)) for x in (0.0, [0.0], 2.0, [[-1]])] == [False, False, True, True]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(mt.tensor([1.0, 2.0]))


def test_a_list_on_the_left_of_a_product_stays_on_the_left():
    x = leaf([[1, 2], [3, 4]])
    (product := [[0, 1], [0, 0]] @ x).sum().backward()
    assert product.numpy().tolist() == [[3, 4], [0, 0]]
    assert x.grad.tolist() == [[0, 0], [1, 1]]


def test_a_tensor_prints_its_values_and_whether_it_needs_a_gradient():
    assert repr(mt.tensor([1.5], True)) == "tensor([1.5], dtype=float32, requires_grad=True)"


def test_an_error_in_an_op_keeps_its_type_and_gains_the_shapes():
    inverse = mt.op(lambda x: (np.linalg.inv(x), None))
    with pytest.raises(np.linalg.LinAlgError, match=r"of \(2, 2\) on cpu"):
        inverse(leaf(np.zeros((2, 2))))


@pytest.mark.simulated
def test_an_index_that_is_out_of_range_is_an_error_on_every_device(plain_device):
    x, cache = leaf(np.ones((2, 3)), plain_device), nn.Cache()
    on_device = mt.tensor([3], device=plain_device)
    for index in ([2], np.array([0, -3]), (slice(None), [3]), (..., on_device), ([0], [1, 3])):
        with pytest.raises(IndexError, match="out of bounds"):
            x[index]
    assert x[[-2, 1], None, 2:].shape == (2, 1, 1)
    cache.extend("owner", x.detach())
    with pytest.raises(IndexError, match="out of bounds"):
        cache.select([2])
