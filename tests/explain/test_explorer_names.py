"""The backward page calls things what their program calls them."""

import sys
import types

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain, nn
from minitransformer.explain.explorer.names import numbered
from minitransformer.nn import functional as F

from ..helpers import leaf
from .browsing import cards, go_to, heading, texts


def labels_of(page):
    """In forward order."""
    return [node["label"] for node in reversed(page._recorded["nodes"])]


def dense(x, W):
    out = x * W
    return out


class Layer:
    def __init__(self):
        self.W = leaf(2.0)

    def __call__(self, x):
        return dense(x, self.W)


class Stack:
    def __init__(self):
        self.layers = [Layer(), Layer()]

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def test_the_outermost_name_wins_and_things_that_share_one_are_numbered(visit):
    def forward():
        W1, W2 = leaf(1.0), leaf(2.0)
        hidden = dense(3.0, W1)
        h = dense(hidden, W2)
        h = h * h
        return h

    tab = visit(page := explain.explore(forward))
    assert labels_of(page) == ["W1", "W2", "hidden", "h 1", "h 2"]
    assert heading(tab) == "h 2 = multiply(h 1, h 1)"

    net = Stack()
    assert labels_of(explain.explore(lambda: net(3.0)))[:2] == [
        "net.layers[0].W",
        "net.layers[1].W",
    ]
    unheld = explain.explore(lambda: dense(dense(3.0, leaf(1.0)), leaf(2.0)))
    assert labels_of(unheld) == ["W 1", "out 1", "W 2", "out 2"]
    assert list(numbered(dict(enumerate(["h", "h", "h 1"]))).values()) == ["h 2", "h 3", "h 1"]


def test_a_name_does_not_lead_through_the_insides_of_a_notebook():
    exit = types.SimpleNamespace(_shell=types.SimpleNamespace(variables={}))
    W = exit._shell.variables["W"] = leaf(1.0)
    assert labels_of(explain.explore(W * 2))[0] == "W"


class Cell(nn.Module):
    def forward(self, x, h, c):
        c = c + x * h
        return c.tanh(), c


def test_each_call_of_a_cell_has_a_name_and_shows_the_gradient_of_each_output(visit):
    cell, x, states = Cell(), leaf(0.5), []

    def forward():
        h = c = 1.0
        for _ in range(2):
            h, c = cell(x, h, c)
            states.append((h, c))
        return h * 3

    tab = visit(explain.explore(forward))
    for state in states[0]:
        state.retain_grad()
    (states[1][0] * 3).backward()
    tab.click("#fold-all")
    go_to(tab, "⊞ cell 1")
    assert texts(tab, ".arriving h3") == [f"The gradient of its output {x}" for x in ("h 1", "c 1")]
    shown = cards(tab, ".arriving")
    np.testing.assert_allclose([*shown[0], *shown[-1]], [x.grad for x in states[0]], rtol=5e-4)
    go_to(tab, "x")
    assert texts(tab, ".arriving figcaption")[:2] == [
        "from multiply2 in cell 2",
        "from multiply in cell 1",
    ]


@pytest.mark.parametrize("kernels", [False, True])
def test_an_activation_goes_by_its_own_name(kernels):
    x = leaf([1.0, -1.0], dtype=np.float32)
    with mt.use_kernels(kernels):
        page = explain.explore(lambda: F.activation(F.gelu(F.relu(x)), "silu", 0.5))
    assert labels_of(page) == ["x", "relu", "gelu", "silu_dropout"]


def test_a_line_in_a_notebook_is_named_by_its_cell(monkeypatch):
    compiler = pytest.importorskip("IPython.core.compilerop").CachingCompiler()
    shell = types.SimpleNamespace(compile=compiler)
    monkeypatch.setattr(sys.modules["IPython"], "get_ipython", lambda: shell)
    source = "lambda: x.log()"
    forward = eval(compile(source, compiler.cache(source, 7), "eval"), {"x": leaf(1.0)})
    assert explain.explore(forward)._recorded["nodes"][0]["line"]["where"] == "Cell In[7], line 1"
    forward.__globals__["x"] = leaf(-1.0)
    with pytest.raises(explain.NonFiniteError, match=r"Cell In\[7\], line 1"), explain.find_nan():
        forward()


def test_a_function_that_returns_no_loss_is_told_what_came_back():
    loss = leaf(1.0) * 2
    for result, advice in [
        ((loss, 0.5), r"a tuple of \(Tensor, float\).*f\(\)\[0\]"),
        ({"loss": loss}, "a dict"),
        (loss.item(), r"a plain float.*\.item\(\)"),
        (None, "returned None.*return loss"),
        ("done", "type str"),
    ]:
        with pytest.raises(mt.InputError, match=advice):
            explain.explore(lambda result=result: result)
