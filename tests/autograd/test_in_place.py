import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn, optim

from ..helpers import assert_close, leaf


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


def test_loading_over_a_frozen_weight_leaves_an_older_graph_right():
    layer, x = nn.Linear(2, 1, bias=False), leaf([1.0, 1.0], dtype=np.float32)
    layer.weight.requires_grad = False
    y, before = layer(x), layer.state_dict()["weight"]
    layer.load_state_dict({"weight": np.full((1, 2), 7)})
    y.backward()
    assert_close(x.grad, before[0], 0)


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
