"""`mt.gradcheck` gives the right verdict on hard cases, and says where and why."""

import re

import numpy as np
import pytest
import torch

import minitransformer as mt
from benchmarks import checkers
from benchmarks.gradient_cases import cases, softmax, through_softmax
from minitransformer import nn

RNG = np.random.default_rng(0)
X, SQUARE = RNG.standard_normal(5), RNG.standard_normal((3, 3))


def failure(*args, **options):
    with pytest.raises(mt.GradcheckError) as caught:
        mt.gradcheck(*args, **options)
    return caught.value


def test_hard_cases_get_the_right_verdict():
    assert not [case.name for case in cases() if checkers.ours(case) != case.is_right]


@pytest.mark.parametrize(
    ("f", "backward", "inputs", "cause"),
    [
        (np.cos, lambda g, x: (g * np.sin(x),), [X], "sign is flipped"),
        (np.square, lambda g, x: (g * x,), [X], "constant factor.* 0.5 times"),
        (np.matmul, lambda g, a, b: (g @ b.T, g.T @ a), [SQUARE, SQUARE.T], "is transposed"),
        (np.outer, lambda g, a, b: (g @ b, g.T @ a[:, None]), [X, X], "its gradient has .5, 1."),
        (np.add, lambda g, x, b: (g, g), [SQUARE, X[:3]], "broadcast is left unsummed"),
        (np.multiply, lambda g, a, b: (g * a, g * b), [X, X[::-1]], "are swapped"),
        (np.sum, lambda g, x: (np.ones(5),), [X], "ignores the incoming gradient"),
        (np.linalg.norm, lambda g, x: (g * x / np.linalg.norm(x),), [0 * X], "has a NaN"),
        (np.add, lambda g, x, y: g, [X, X], "a tuple of 2"),
        (softmax, lambda g, x: g * softmax(x) * (1 - softmax(x)), [X], "only the Jacobian's diag"),
        (np.tanh, lambda g, x: g / np.cosh(x + 1e-3) ** 2, [X], r"near but not equal.* 0\.000\d"),
        (np.add, lambda g, x, b: (g, g.sum(0)[None]), [SQUARE, X[:3]], "only by axes of length 1"),
        (lambda _: np.sin(X), lambda g, x: g * np.cos(x), [X], "does not depend on it"),
        (lambda x: x * (RNG.random(5) < 0.5), lambda g, x: (g,), [X], "f is random"),
    ],
)
def test_it_says_why(f, backward, inputs, cause):
    error = failure(f, inputs, backward=backward)
    assert re.search(cause, str(error)) and not error.undecided


@pytest.mark.parametrize(
    ("f", "x", "why"),
    [
        (lambda x: x.relu(), 0.0, "a kink"),
        (lambda x: x * (x >= 1), 1.0, "a jump"),
        (lambda x: x**1.5, 0.0, "not finite on both sides"),
        (lambda x: x + 1e17, 1.0, "rounding"),
        (np.log, -1.0, "has a NaN"),
        (lambda x: x - np.inf, 1.0, "is infinite"),
    ],
)
@np.errstate(all="ignore")
def test_where_it_cannot_tell_it_blames_nobody(f, x, why):
    error = failure(f, [np.array([x])])
    assert error.undecided and why in str(error) and "backward" not in str(error)


def test_the_op_at_fault_in_a_model_is_named_with_its_line():
    @mt.op
    def swish(x):
        return x / (1 + np.exp(-x)), lambda grad: (grad / (1 + np.exp(-x)),)

    layer = nn.TransformerEncoderLayer(4, 2, 6, activation=swish)
    line = swish.__wrapped__.__code__.co_firstlineno
    message = str(failure(layer, [RNG.standard_normal((1, 3, 4))]))
    assert re.search(rf"at fault is swish, in \S*test_verdicts.py, line {line}", message)
    assert "detach()" in str(failure(lambda x: x * x.detach(), [X]))


def test_an_op_that_changes_its_input_or_is_random_is_named():
    @mt.op
    def shifting(x):
        x -= x.max()
        return softmax(x), lambda grad: (through_softmax(grad, x),)

    @mt.op
    def noisy(x):
        keep = RNG.random(x.shape) < 0.5
        return x * keep, lambda grad: (grad * keep,)

    assert re.match(r"f changes its input.*\n.* is shifting", str(failure(shifting, [X])))
    assert re.match(r"f is random.*\n.* is noisy", str(failure(lambda x: noisy(x.sin()), [X])))


def test_an_easy_case_costs_two_evaluations_an_element():
    for f, backward in (
        (softmax, lambda g, x: (through_softmax(g, x),)),
        (lambda x: np.maximum(100 * x, 0), lambda g, x: (100 * g * (x > 0),)),
    ):
        calls, x = [], RNG.standard_normal((4, 10))
        assert mt.gradcheck(
            lambda x, f=f, calls=calls: calls.append(1) or f(x), [x], backward=backward
        )
        assert len(calls) <= 2 * x.size + 4


def test_a_step_or_a_tolerance_that_is_given_keeps_its_meaning():
    def check(factor, **options):
        return mt.gradcheck(np.sin, [X], backward=lambda g, x: (factor * g * np.cos(x),), **options)

    assert check(1.001, rtol=0.01) and check(1.001, atol=0.01) and check(1 + 1e-6)
    for factor, options in ((1, {"eps": 0.1}), (1 + 1e-6, {"rtol": 1e-8})):
        with pytest.raises(mt.GradcheckError):
            check(factor, **options)


def test_a_pair_gets_its_own_arrays_in_float64_and_ids_as_they_are():
    class Layer:  # as many courses write one
        def forward(self, table, ids):
            assert (type(table), table.dtype, ids.dtype.kind) == (np.ndarray, np.float64, "i")
            self.out = np.tanh(table[ids])
            return self.out

        def backward(self, grad, table, ids):
            grad *= 1 - self.out**2
            np.add.at(found := np.zeros_like(table), ids, grad)
            return found, None

    layer, table = Layer(), SQUARE.astype(np.float32)
    assert mt.gradcheck(layer.forward, [table, [0, 2, 2]], backward=layer.backward).elements == 9
    assert np.array_equal(table, SQUARE.astype(np.float32))


def test_a_torch_function_is_refused_since_its_backward_would_not_run():
    class Cube(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x**3)
        backward = staticmethod(lambda context, grad: 0 * grad)

    for f in (Cube.apply, lambda x: Cube.apply(x) + 1):
        with pytest.raises(TypeError, match="backward=backward"):
            mt.gradcheck(f, [X])
