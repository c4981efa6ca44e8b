import shutil
import xml.etree.ElementTree as xml

import pytest

import minitransformer as mt
from minitransformer import explain

from ..helpers import leaf, padded_ids, small_model

SRC, TGT = padded_ids([5, 3]), padded_ids([4, 4], 1)
AWKWARD = '$\\frac$ "<b>" &amp; \\n'


def diamond():
    x = leaf(3.0)
    square = x * x
    return x, square + square.sin() * 0 + x


def test_a_graph_as_text_changes_nothing():
    x = leaf([3.0, 4.0])
    y = (x * x).sum(keepdims=True)
    assert str(explain.graph(y, {"x": x, "y": y})).splitlines() == [
        "x                          (2,)  |grad| 10",
        "multiply = multiply(x, x)  (2,)  |grad| 1.41",
        "y = reduce_sum(multiply)   (1,)  |grad| 1",
    ]
    assert x.grad is None
    y.backward()
    assert x.grad.tolist() == [6, 8]
    assert str(explain.graph(y)).count("grad") == 1  # only the leaf's is left
    with pytest.raises(mt.InputError, match="no graph"):
        explain.graph(x.detach())


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz's dot program")
def test_a_graph_as_a_picture_shows_names_as_typed(tmp_path):
    x, y = diamond()
    drawing = explain.graph(y, {AWKWARD: x})
    drawing.save(tmp_path / "g.svg")
    drawing.save(tmp_path / "g.png")
    assert AWKWARD in [text.text for text in xml.parse(tmp_path / "g.svg").findall(".//{*}text")]
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in drawing._repr_svg_()


def test_with_no_dot_program_jupyter_gets_text(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    drawing = explain.graph(diamond()[1])
    assert drawing._repr_svg_() is None
    with pytest.raises(mt.InputError, match="dot program"):
        drawing.save(tmp_path / "g.svg")


def test_a_model_folds_by_module():
    model = small_model()
    boxes = {box.label: box for box in explain.model_graph(model, SRC, TGT).boxes}
    assert [x.label for x in boxes["decoder.layers.1"].inputs] == [
        "decoder.layers.0",
        "encoder.norm",
    ]
    assert boxes["generator"].shape == (2, 4, 11)
    sizes = [len(explain.model_graph(model, SRC, TGT, depth=depth).boxes) for depth in (1, 2, 3)]
    assert sizes[0] < sizes[1] < 15 < sizes[2] < len(explain.graph(model(SRC, TGT)).boxes)
    assert not any("forward" in vars(module) for module in model.modules())
