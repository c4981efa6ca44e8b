"""`gradcheck` takes a forward and a backward as people write them, and skips nothing in silence."""

import types

import numpy as np
import pytest

import minitransformer as mt
from benchmarks.gradient_cases import softmax, through_softmax

from .test_verdicts import SQUARE, X, failure

WEIGHTS = {"W": SQUARE, "more": [X[:3], (X[2:],)]}


def affine(x, weights):
    return x @ weights["W"] + weights["more"][0] * weights["more"][1][0], (x, weights, "a tag")


def through_affine(grad, cache, factor=1):
    x, weights, _ = cache
    more = [factor * grad.sum(0) * weights["more"][1][0], [grad.sum(0) * weights["more"][0]]]
    return grad @ weights["W"].T, {"more": more, "W": factor * x.T @ grad}


def test_each_array_of_a_structure_is_checked_and_each_wrong_one_is_listed():
    passed = mt.gradcheck(affine, [SQUARE, WEIGHTS], backward=through_affine, cache=True)
    assert passed.elements == 24 and passed.evaluations <= 2 * 24 + 4
    assert "\ninput 1['more'][1][0], of shape (3,): checked element by element" in str(passed)
    error = failure(
        affine, [SQUARE, WEIGHTS], backward=lambda *x: through_affine(*x, 2), cache=True
    )
    assert str(error).startswith("input 1['W'], element (0, 0)")
    assert str(error).endswith("\nAlso wrong: input 1['more'][0].")


def test_a_structure_that_does_not_match_is_named():
    error = failure(lambda w: w["W"] ** 2, [WEIGHTS], backward=lambda g, w: {"dW": g})
    assert "input 0 is a dict with keys" in str(error) and "dW" in str(error)
    with pytest.raises(TypeError, match="give cache=True"):
        mt.gradcheck(affine, [SQUARE, WEIGHTS], backward=through_affine)
    with pytest.raises(TypeError, match=r"must return \(out, cache\)"):
        mt.gradcheck(np.sin, [X], backward=print, cache=True)
    error = failure(lambda x: (2 * x, x), [X], backward=lambda grad, x: 2 * grad)
    assert "cache=True" in error.__notes__[0]
    box = types.SimpleNamespace(w=X)
    error = failure(lambda x, box: x * box.w, [X, box], backward=lambda g, x, _: (g * X, box))
    assert "a gradient for input 1, which cannot be checked" in str(error)


def test_outputs_of_two_shapes_get_a_gradient_of_their_structure():
    def backward(grad, xs):
        return [grad["sines"] * np.cos(xs[0]), grad["total"] * np.ones((3, 3))]

    def forward(xs):
        return {"sines": np.sin(xs[0]), "total": xs[1].sum()}

    assert mt.gradcheck(forward, [[X, SQUARE]], backward=backward).elements == 14


def test_none_fails_and_points_to_argnums():
    def forward(x, w, reg):
        return (x @ w).sum() + reg * (w * w).sum()

    def backward(g, x, w, reg):
        return None, g * (x.sum(0)[:, None] + 2 * reg * w), None

    error = failure(forward, [SQUARE, SQUARE, 0.5], backward=backward)
    assert "argnums=" in error.cause and "Also wrong: input 2." in str(error)
    passed = mt.gradcheck(forward, [SQUARE, SQUARE, 0.5], backward=backward, argnums=1)
    assert passed.elements == 9 and "input 2: not checked, as argnums leaves it out" in str(passed)
    assert mt.gradcheck(lambda x, y: x.detach() * y, [X, X], argnums=(1,)).elements == 5
    with pytest.raises(ValueError, match="among 0 to 0"):
        mt.gradcheck(np.sin, [X], argnums=1)


def test_whole_numbers_are_checked_if_backward_gives_their_gradient():
    inputs = [X[:2], np.array([1, 2])]
    assert mt.gradcheck(np.multiply, inputs, backward=lambda g, x, y: (g * y, g * x)).elements == 4
    for wrong in (np.ones(2), np.zeros(2), np.array([1, 1])):
        error = failure(np.multiply, inputs, backward=lambda g, x, y, dy=wrong: (g * y, dy))
        assert str(error).startswith("input 1, element")
    for nothing in (None, np.zeros(2), np.zeros(2, int)):
        passed = mt.gradcheck(
            lambda x, ids: x[ids],
            [X[:2], np.array([1, 0])],
            backward=lambda g, x, ids, nothing=nothing: (g[ids], nothing),
        )
        assert "input 1: not checked, as it holds no floats" in str(passed)


def test_forward_may_work_in_place_and_an_input_may_be_minus_infinity():
    def forward(x):
        x -= x.max()
        return softmax(x)

    scores = np.array([0.5, -np.inf, 2.0])
    assert mt.gradcheck(forward, [scores], backward=through_softmax) and scores[2] == 2
    assert mt.gradcheck(mt.nn.functional.log_softmax, [scores])
    assert not failure(forward, [scores], backward=lambda g, x: g * softmax(x)).undecided


@pytest.mark.parametrize("factor", [1, 2])
def test_backward_may_add_into_its_layers_gradients(factor):
    x, grads = np.array([-30.0, 0, 30]), np.zeros(3)  # outputs of all sizes need several calls

    def backward(grad, x):
        return np.add(grads, factor * grad * np.exp(x), out=grads)

    for _ in range(2):
        if factor == 1:
            assert mt.gradcheck(np.exp, [x], backward=backward)
        else:
            assert "2 times the gradient" in failure(np.exp, [x], backward=backward).cause


def test_a_term_that_ignores_the_upstream_is_not_taken_for_such_a_sum():
    assert not failure(np.sin, [X], backward=lambda g, x: g * np.cos(x) + 0.01 * x).undecided
