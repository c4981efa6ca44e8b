"""A value that leaves the graph, or an argument in another library's order, is never silent."""

import math
import operator

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.nn import functional as F

from ..helpers import assert_close, leaf


def filled(x):
    out = np.zeros(2)
    out[0] = x[0] * x[1]
    return x + out


ESCAPES = {
    "math": lambda x: x * math.exp(x[0]),
    "float": lambda x: x * float(x.sum()),
    "an assignment": filled,
    "fill": lambda x: x + (np.zeros(2).fill(x[0]) or 0),
    "mt.tensor": lambda x: x + mt.tensor(x),
}
WAYS = {
    "backward": lambda f: f(leaf([1.0, 2.0])).sum().backward(),
    "jacobian": lambda f: mt.jacobian(f)(np.array([1.0, 2.0])),
    "hessian": lambda f: mt.hessian(f)(np.array([1.0, 2.0])),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("escape", ESCAPES)
def test_a_lost_gradient_is_an_error_that_says_what_to_write(escape, way):
    with pytest.raises((TypeError, ValueError)) as caught:
        WAYS[way](ESCAPES[escape])
    # For an assignment, NumPy raises an error of its own from ours.
    assert "use .item() or .detach()" in str(caught.value.__cause__ or caught.value)


@pytest.mark.filterwarnings("error")
def test_taking_a_number_on_purpose_is_quiet():
    loss = ((x := leaf([1.0, 2.0])) * x).sum()
    assert loss.item() == float(loss.detach()) == int(loss) == 5 and f"{loss:.1f}" == "5.0"
    assert mt.tensor(x, requires_grad=True).requires_grad and nn.Parameter(x).requires_grad
    with mt.no_grad():
        assert float(loss) == 5
    loss.backward()
    assert float(loss) == 5 and float(loss * 4) == 20 and math.exp(loss / 5) == math.e


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", [np.linalg.norm, np.std, lambda x: np.linalg.norm(x, 3)])
def test_a_norm_at_zero_has_a_gradient_of_zero_and_no_false_hessian(f):
    assert_close(mt.grad(lambda x: f(x) ** 2)(np.zeros(2)), [0, 0], 0)
    assert np.isnan(mt.hessian(lambda x: f(x) ** 2)(np.zeros(2))).all()


def test_a_norms_hessian_is_right_away_from_zero():
    assert_close(mt.hessian(lambda x: np.linalg.norm(x) ** 2)(np.array([3.0, 0.0])), 2 * np.eye(2))


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam])
@pytest.mark.parametrize("assigned", [lambda x: np.clip(x, 0, 5), mt.tensor])
def test_a_scalar_weight_goes_on_training_after_its_data_is_assigned(kind, assigned):
    optimizer = kind([t := nn.Parameter(1.0)], 0.5)
    for _ in range(3):
        optimizer.zero_grad()
        (-t).backward()
        t.data = assigned(t.data)
        optimizer.step()
    assert type(t.data) is np.ndarray and t.dtype == np.float32
    assert t.item() == pytest.approx(2.5)


def test_each_part_of_a_split_can_have_its_own_backward():
    a, b = np.split(x := leaf([1.0, 2.0]), 2)
    (a * 2).backward()
    (b * 3).backward()
    assert_close(x.grad, [2, 3], 0)


def test_pythons_other_operators():
    x, y = leaf([5.5, -1.0]), leaf(2.0)
    for f in (operator.mod, operator.floordiv):
        for a, b in ((x, y), (x, 2), (7, y), (np.array([7.0]), y)):
            assert_close(
                f(a, b), f(*(getattr(z, "data", z) if z is x or z is y else z for z in (a, b)))
            )
    (+x % y).sum().backward()
    assert_close(x.grad, [1, 1], 0)
    assert y.grad == -(2 - 1)
    assert_close(np.var(x, correction=1), x.data.var(ddof=1))
    assert ((x > 0) ^ (x > -5)).numpy().tolist() == [False, True]


X, IDS = mt.tensor(np.ones((2, 3, 4))), np.zeros((2, 3), int)
REFUSED = {
    "is_causal": lambda: F.scaled_dot_product_attention(X, X, X, None, 0.0, True),
    "use mask=": lambda: F.scaled_dot_product_attention(X, X, X, attn_mask=None),
    "ignore_index": lambda: F.cross_entropy(X, IDS, np.ones(4)),
    "weigh the losses": lambda: F.cross_entropy(X, IDS, weight=np.ones(4)),
    "reduction must be": lambda: F.binary_cross_entropy_with_logits(X, X, np.ones(4)),
    r"x\.swapaxes": lambda: X[0].transpose(0, 1),
    "keepdims= or ddof=": lambda: X.var(0, True),
    "sum: keepdims": lambda: X.sum(0, np.float32),
    "mean: keepdims": lambda: X.mean(0, "float64"),
    "max: keepdims": lambda: X.max(0, np.ones((3, 4))),
    r"use np\.sum": lambda: X.sum(dtype=np.float32),
    "requires_grad must be": lambda: mt.tensor([1.0], np.float64),
    r"np\.flip": lambda: X.sort(0, True),
    "masks go in": lambda: nn.TransformerEncoderLayer(4, 2)(X, None, IDS > 0),
    "axis 3 is out of bounds": lambda: X.swapaxes(0, 3),
    r"np\.where": lambda: X.__setitem__(0, 0),
    r"np\.stack": lambda: np.array([leaf(1.0), leaf(2.0)]),
    "a plain list": lambda: nn.ModuleList,
    "max_grad_norm": lambda: optim.clip_grad_norm_,
    "mt.concatenate": lambda: mt.cat,
    "eps must be": lambda: nn.LayerNorm(4, -1.0)(X),
    "num_layers must be": lambda: nn.TransformerEncoder(nn.ReLU(), -1),
    "positive eps": lambda: mt.gradcheck(np.sin, [X], atol=np.inf),
}


@pytest.mark.parametrize("advice", REFUSED)
def test_another_librarys_call_is_refused_with_advice(advice):
    with pytest.raises((TypeError, ValueError, AttributeError), match=advice):
        REFUSED[advice]()


def test_is_causal_joins_any_other_mask():
    x, seen = np.random.default_rng(0).standard_normal((3, 4)), np.array([True, False, True])
    expected = F.scaled_dot_product_attention(x, x, x, nn.causal_mask(3) & seen)
    assert_close(F.scaled_dot_product_attention(x, x, x, seen, is_causal=True), expected)
