"""Noise and close kinks get no right gradient blamed, and no wrong one passed."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.autograd.trees import tree_map

from . import noisy_cases
from .test_verdicts import X, failure


def verdict(case, seed, factor=1):
    forward, backward, inputs = case(np.random.default_rng(seed))

    def scaled(*args):
        return tree_map(lambda grad: factor * grad, backward(*args))

    try:
        return bool(mt.gradcheck(forward, inputs, backward=scaled))
    except mt.GradcheckError as error:
        return None if error.undecided else False


@pytest.mark.parametrize("case", noisy_cases.CASES)
def test_a_right_gradient_is_not_blamed(case):
    seeds = [6] if case is noisy_cases.faint_net else range(8)
    assert False not in [verdict(case, seed) for seed in seeds]


@pytest.mark.parametrize("name", ["float32_state", "fixed_point", "bisection", "float32_output"])
def test_noise_hides_no_error_of_one_percent(name):
    assert [verdict(getattr(noisy_cases, name), 0, factor) for factor in (1, 1.01)] == [True, False]


def test_zeros_do_not_pass_where_noise_hides_the_gradient():
    assert True not in [verdict(noisy_cases.faint_in_float32, seed, 0) for seed in range(10)]
    assert verdict(noisy_cases.faint_net, 0, 0) is False


def test_a_true_jump_nearby_is_no_excuse():
    x = np.array([0.01, -0.02, 0.03])
    assert not failure(lambda x: x + (x > 0), [x], backward=lambda g, x: 1.001 * g).undecided


def test_a_wrong_op_beside_a_cast_is_named():
    @mt.op
    def square(x):
        return x * x, lambda grad: (grad * x,)

    assert mt.gradcheck(lambda x: x.sin().astype(np.float32), [X])
    for offset in (0, 1e9):  # the second drowns every slope
        error = failure(lambda x, y=offset: square(x).astype(np.float32) + y, [X])
        assert "at fault is square" in str(error) and "0.5 times" in str(error)
