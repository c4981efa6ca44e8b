import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain
from minitransformer.support.slots import offered

from ..helpers import assert_close, leaf, padded_ids, small_model


def test_find_nan_around_backward_alone_names_the_op():
    loss = leaf([0.0]).sqrt().sum()
    with pytest.raises(explain.NonFiniteError, match="pullback of sqrt"), explain.find_nan():
        loss.backward()


SRC, TGT = padded_ids([5, 3]), padded_ids([4, 4], 1)


def test_a_trace_shows_the_order_and_the_sums(plain_device):
    x = leaf(3.0, plain_device)
    square = x * x
    rows = explain.trace(square + x, {"x": x, "square": square})
    assert [(row["node"], row["grad"]) for row in rows] == [("add", 1), ("square", 1), ("x", 7)]
    assert rows[-1]["arrives"] == "1 from add + 3 from square + 3 from square"


def test_tracing_a_model_leaves_its_gradients_right(device):
    model = small_model(dropout=0.2).to(device)
    loss = mt.checkpoint(model.loss, SRC, TGT, TGT)
    rows = {row["node"]: row for row in explain.trace(loss, dict(model.named_parameters()))}
    loss.backward()
    for name, parameter in model.named_parameters():
        assert_close(rows[name]["grad"], np.linalg.norm(mt.Tensor(parameter.grad).numpy()))


def test_find_nan_names_the_op_and_the_line(plain_device):
    x = leaf([0.0, 1.0], plain_device)
    pattern = r"log gave NaN, at .*test_tracing.py, line \d+: \(x - 1\).log\(\).exp\(\)"
    with pytest.raises(explain.NonFiniteError, match=pattern), explain.find_nan():
        (x - 1).log().exp()
    with explain.find_nan():
        root = x.sqrt()
    with pytest.raises(FloatingPointError, match=r"pullback of sqrt gave infinity.*root = x.sqrt"):
        root.sum().backward()
    with explain.find_nan(allow_infinity=True):
        mt.nn.functional.softmax(mt.where(x > 0, x, -np.inf)).sum().backward()


def test_find_nan_passes_a_healthy_model_and_sees_a_bad_weight():
    model = small_model()
    with explain.find_nan():
        model.loss(SRC, TGT, TGT).backward()
        model.decoder.norm.bias.data[0] = np.nan
        with pytest.raises(
            explain.NonFiniteError, match=r"layer_norm gave NaN, from an input.*model\(SRC"
        ):
            model(SRC, TGT)


def test_the_profile_counts_calls_and_says_what_ran(device):
    model = small_model().to(device)
    with explain.profile() as rows, explain.find_nan():
        model.loss(SRC, TGT, TGT).backward()
    by_op = {row["op"]: row for row in rows}
    attention = by_op.get("multi_head_attention") or by_op["attention"]
    assert (by_op["layer_norm"]["calls"], attention["calls"]) == (12, 6)
    assert by_op["linear"]["ran"] == ("kernel" if offered.get() else "plain")
    assert by_op["multiply"]["ran"] == "plain"
    assert "backward ms" in str(rows).splitlines()[0]


def test_an_escape_in_a_name_never_reaches_the_terminal():
    x, name = leaf(3.0), "\x1b[2J"
    model = mt.nn.Sequential(type(name, (mt.nn.Linear,), {})(1, 1))
    shown = explain.trace(x * x, {name: x}), explain.graph(x * x, {name: x})
    for text in map(str, (*shown, explain.summary(model, np.ones(1, "f")))):
        assert "\x1b" not in text and "x1b[2J" in text
