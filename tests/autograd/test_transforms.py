import collections

import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import nn
from minitransformer.support import backend

from ..helpers import assert_close, leaf

RNG = np.random.default_rng(0)
A, X, T = RNG.standard_normal((2, 3)), RNG.standard_normal(3), RNG.standard_normal(3)


def f(a, x):
    return (a @ x.sin()).tanh()[:, None] * x


def test_each_transform_matches_torch(plain_device):
    ours = a, x = [backend.to_device(array, plain_device) for array in (A, X)]
    theirs = torch.tensor(A), torch.tensor(X)
    pairs = [
        (mt.jacobian(f, (0, 1))(*ours), torch.func.jacrev(f, (0, 1))(*theirs)),
        (
            mt.jvp(f, (a, x), (A * 2, T)),
            torch.func.jvp(f, theirs, (theirs[0] * 2, torch.tensor(T))),
        ),
        (mt.vjp(f, *ours)[1](A), torch.func.vjp(f, *theirs)[1](theirs[0])),
        ([mt.hessian(f, 1)(*ours)], [torch.func.hessian(f, 1)(*theirs)]),
        (mt.hessian(f, (0, 1))(*ours)[0], torch.func.hessian(f, (0, 1))(*theirs)[0]),
    ]
    for found, expected in pairs:
        for one, other in zip(found, expected, strict=True):
            assert backend.is_array(one)
            assert_close(one, other, 1e-12)


def test_the_structure_comes_back():
    Point = collections.namedtuple("Point", "x y")
    weights = {"layers": [(A, X), Point(2.0, 3)], "unused": np.ones(2), "none": None}

    def loss(scale, w):
        (a, x), point = w["layers"]
        return scale * ((a @ x).sum() + point.x * point.y)

    value, (by_scale, grads) = mt.value_and_grad(loss, argnums=(0, 1))(2.0, weights)
    assert value == 2 * by_scale == pytest.approx(2 * ((A @ X).sum() + 6))
    assert grads["layers"][1] == Point(6, 4) and type(grads["layers"][0]) is tuple
    assert grads["unused"].tolist() == [0, 0] and grads["none"] is None
    assert_close(grads["layers"][0][1], 2 * A.sum(0))

    blocks = mt.jacobian(lambda w: {"twice": [w["x"] * 2] * 2, "fixed": 1.0})({"x": X})
    assert_close(blocks["twice"][1]["x"], 2 * np.eye(3), 0)
    assert_close(blocks["fixed"]["x"], np.zeros(3), 0)


def test_plain_numbers_are_one_array_in_a_list_and_several_as_arguments():
    assert mt.grad(lambda x: (x * x).sum())([[1.0, 2.0]]).tolist() == [[2, 4]]
    assert mt.grad(lambda x, y: x * y, (0, -1))(2.0, 3.0) == (3, 2)
    assert mt.jvp(lambda x, y: (x * y, x + y), (2.0, 3.0), (1.0, 10.0)) == ((6, 5), (23, 11))


def test_a_pullback_may_be_called_many_times_and_its_results_share_nothing():
    _, pullback = mt.vjp(lambda x, y: mt.concatenate(np.split(x + y, 3)[::2]), X, X)
    for v in ([1.0, 0.0], [2.0, 3.0]):
        dx, dy = pullback(v)
        dx *= 0
        assert dy.tolist() == [v[0], 0, v[1]]


def forward(g):
    return lambda x: mt.jvp(g, (x,), (1.0,))[1]


def reverse(g):
    return lambda x: mt.vjp(g, x)[1](1.0)[0]


WAYS = [mt.grad, mt.jacobian, forward, reverse, lambda g: lambda x: mt.value_and_grad(g)(x)[1]]


@pytest.mark.parametrize("outer", WAYS)
@pytest.mark.parametrize("inner", WAYS)
def test_any_transform_nests_in_any_other(outer, inner):
    assert outer(inner(lambda x: x**3))(2.0) == 12
    assert outer(mt.hessian(inner(lambda x: x**5)))(2.0) == 240
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1  # the levels stay apart
    x = leaf(2.0)
    outer(inner(lambda x: x**4))(x).backward()
    assert x.grad == 48


def test_empty_outputs_and_inputs():
    assert mt.jacobian(lambda x: x[:0])(X).shape == (0, 3)
    assert mt.hessian(lambda x: x.sum())(np.ones(0)).shape == (0, 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mt.grad(f, 2)(A, X), "argnums is 2, but f was given 2"),
        (lambda: mt.grad(f, (0, 0))(A, X), "twice"),
        (lambda: mt.grad(lambda x: (x, x))(1.0), "scalar value, not tuple"),
        (lambda: mt.vjp(f, A, X)[1](X), r"shape \(2, 3\), not \(3,\)"),
        (lambda: mt.jvp(f, (A, X), (A,)), "sequence of 2, not a sequence of 1"),
        (lambda: mt.jvp(np.sin, X, X), "needs tuples"),
        (lambda: mt.gradcheck(np.sin, [leaf(X)], order=3), "1 or 2"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_second_order_gradcheck_sees_what_first_order_cannot():
    @mt.op
    def square(x):
        slope = 2 * mt.autograd.tensor.raw(x)  # a constant, to the level below
        return x * x, lambda grad: (grad * slope,)

    layer = nn.Linear(3, 2)
    for g, inputs in ((square, [X]), (lambda *_: square(layer(X)), layer.parameters())):
        assert mt.gradcheck(g, inputs)
        with pytest.raises(mt.GradcheckError, match="in second order"):
            mt.gradcheck(g, inputs, order=2)
    assert mt.gradcheck(lambda *_: layer(X).tanh(), layer.parameters(), order=2).elements == 18
    assert mt.gradcheck(lambda w: [f(w["a"], w["x"]), w["x"]], [{"a": A, "x": X}], order=2)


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


def test_grad_of_a_function_that_closes_over_parameters_lets_them_learn():
    layer = nn.Linear(2, 1)
    slope = mt.grad(lambda x: layer(x).sum())
    (slope(np.ones(2, np.float32)) ** 2).sum().backward()
    assert_close(layer.weight.grad, 2 * layer.weight.data)
    with mt.no_grad():
        assert type(slope(np.ones(2, np.float32))) is np.ndarray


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


def test_a_gradient_penalty_on_a_tensor_reaches_the_parameters():
    w = leaf(3.0)
    (mt.grad(lambda x: w * x * x)(mt.tensor(2.0)) ** 2).backward()
    assert w.grad == 96
