"""The page, and `find_nan`, on where a NaN began."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain
from minitransformer.nn import functional as F

from ..helpers import leaf
from .browsing import fits_its_width, heading, is_in_view, texts

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SEEN = np.array([True, True, False])


def overflow():
    logits = mt.where(SEEN, leaf([1.0, 1000.0, 2.0]), -np.inf)
    e = logits.exp()
    p = e / e.sum()
    return p.sum()


def empty_total():
    total = (x := leaf([0.0, 0.0])).sum()
    scale = 1 / total
    return (x * scale).sum()


def log_of_zero():
    logs = leaf([0.0, 1.0]).log()
    return (logs * np.array([0.0, 1.0])).sum()


def overflow_beside_a_mask():
    mask = mt.where(SEEN, leaf([0.0, 0.0, 0.0]), -np.inf)
    scores = leaf([1.0, 1000.0, 2.0]).exp()
    return F.softmax(mask + scores).sum()


def alarm(tab):
    """The first button's text. It is clicked too."""
    tab.click("#faults button")
    assert tab.locator(".box.now.faulty").count() == 1
    return texts(tab, "#faults button")[0]


@pytest.mark.parametrize(
    ("forward", "name", "op"),
    [
        (overflow, "e", "exp"),
        (empty_total, "scale", "divide"),
        (log_of_zero, "logs", "log"),
        (overflow_beside_a_mask, "scores", "exp"),
    ],
)
def test_the_page_and_find_nan_trace_a_nan_to_the_same_infinity(visit, forward, name, op):
    tab = visit(explain.explore(forward))
    assert f"The NaN comes from the infinity in {name}." in alarm(tab)
    assert heading(tab).startswith(f"{name} = {op}(")
    assert "The NaN comes from this infinity" in tab.inner_text("#cause")
    with pytest.raises(explain.NonFiniteError) as caught, explain.find_nan(allow_infinity=True):
        forward()
    assert f"from the infinity that {op} gave" in str(caught.value)
    assert tab.inner_text("#line") in str(caught.value)


def test_a_nan_is_found_in_data_that_needs_no_gradient(visit):
    raw, W = mt.tensor([[1.0, 5.0], [2.0, 5.0]]), leaf(np.eye(2))

    def forward(raw):
        z = (raw - raw.mean(0)) / raw.std(0)
        h = z @ W
        return h.sum()

    tab = visit(explain.explore(lambda: forward(raw)))
    assert "first value with NaN is z, which leads to h" in alarm(tab)
    assert texts(tab, "#cause-line") == ["z = (raw - raw.mean(0)) / raw.std(0)"]

    tab = visit(explain.explore(lambda: forward(raw.numpy())))
    assert "NaN is z" in alarm(tab) and "Its input z already has NaN" in tab.inner_text("#cause")

    W.data[0, 0] = np.nan
    assert "NaN is W." in alarm(visit(explain.explore(lambda: (raw @ W).sum())))


def test_a_nan_that_does_not_reach_the_loss_is_passed_by(visit):
    h = leaf([-1.0, 2.0])

    def forward(shift):
        safe = mt.where(h > 0, h.log(), 0)
        root = (safe + shift).sqrt()
        return root.sum()

    assert "first value with NaN is root." in alarm(visit(explain.explore(lambda: forward(-9))))
    assert explain.explore(lambda: forward(9))._recorded["faultyValue"] is None

    def both():
        logs, roots = h.log(), (-h).sqrt()
        return mt.where(h > 0, logs + roots, 0).sum()

    assert "first value with NaN is roots." in alarm(visit(explain.explore(both)))


def test_a_gradient_is_marked_only_if_its_fault_reaches_a_leaf():
    x = leaf([-1.0, 4.0])
    assert explain.explore(lambda: x.relu().sqrt().sum())._recorded["faultyGradient"] is None
    assert explain.explore(lambda: (x + 1).sqrt().sum())._recorded["faultyGradient"]


def test_on_a_short_phone_the_buttons_leave_room_for_the_graph(visit):
    tab = visit(explain.explore(overflow), width=390, height=664)
    assert len(texts(tab, "#faults button")) == 2 and fits_its_width(tab)
    assert tab.locator("#graph").bounding_box()["height"] >= 180
    assert is_in_view(tab, ".box.now") and is_in_view(tab, "#step h2")
