import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn

from ..helpers import assert_close, leaf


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ties_share_the_gradient(dtype):
    x, a, b = (leaf([3.0, 3.0], dtype=dtype) for _ in range(3))
    (x.max() + mt.maximum(a, b).sum()).backward()
    assert x.grad.tolist() == a.grad.tolist() == b.grad.tolist() == [0.5, 0.5]
    assert x.grad.dtype == dtype


def test_changing_a_condition_after_the_forward_pass_changes_nothing():
    x, condition = leaf([1.0]), np.array([True])
    y = mt.where(condition, x, 0)
    condition[0] = False
    y.backward()
    assert x.grad == 1


def test_each_rows_minimum_gets_its_gradient_and_a_tie_shares_it():
    x = leaf([[2, 1, 1], [-3, 0, 4]])
    (least := x.min(1)).backward(np.array([1.0, 5.0]))
    assert_close(least, [1, -3], 0)
    assert_close(x.grad, [[0, 0.5, 0.5], [5, 0, 0]], 0)
