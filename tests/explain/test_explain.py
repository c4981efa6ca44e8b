import shutil
import xml.etree.ElementTree as xml

import numpy as np
import pytest
import torch

import minitransformer as mt
from benchmarks.torch_model import TorchTransformer
from minitransformer import explain
from minitransformer.data.tokenizers import Subwords
from minitransformer.explain import plots

from ..helpers import ROOT, assert_close, leaf, padded_ids, refusal, run, small_model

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
    pattern = r"log gave NaN, at .*test_explain.py, line \d+: \(x - 1\).log\(\).exp\(\)"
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
    assert by_op["linear"]["ran"] == ("kernel" if mt.kernels.guard.allows_twins() else "rule")
    assert by_op["multiply"]["ran"] == "rule"
    assert "backward ms" in str(rows).splitlines()[0]


def test_a_summary():
    model = small_model()
    rows = {row["module"]: row for row in explain.summary(model, SRC, TGT, depth=3)}
    assert rows["(all)"]["parameters"] == sum(
        x.numel() for x in TorchTransformer(model.config).parameters()
    )
    row = rows["encoder.layers.1.linear1"]
    assert (row["output"], row["parameters"]) == ((2, 5, 24), 16 * 24 + 24)
    assert model.training


def test_attention_weights_match_torch(device):
    model = small_model(dropout=0.5)
    twin, expected = TorchTransformer(model.config).load(model.state_dict()).eval(), {}
    for name, module in twin.named_modules():
        if isinstance(module, torch.nn.MultiheadAttention):
            kind = "cross" if "multihead" in name else name.partition(".")[0]

            def hook(module, args, options, _, kind=kind):
                options |= {"need_weights": True, "average_attn_weights": False, "is_causal": False}
                expected.setdefault(kind, []).append(module.forward(*args, **options)[1])

            module.register_forward_hook(hook, with_kwargs=True)
    twin(torch.tensor(SRC), torch.tensor(TGT))
    found = explain.attention_weights(model.to(device), SRC, TGT)
    assert found.keys() == {"encoder", "decoder", "cross"}
    for kind, weights in found.items():
        assert_close(weights, torch.stack(expected[kind]))


SAVED = ROOT / "tests/saved/format-1/run"


@pytest.mark.parametrize(
    "args",
    [
        *(
            ["attention", SAVED, "--text", "drei fünf", "--kind", k, "--device", "cpu"]
            for k in ("cross", "decoder")
        ),
        ["training", SAVED],
        *([name] for name in ("positions", "masks", "schedule", "smoothing")),
    ],
    ids=lambda args: args[0],
)
def test_each_plot_draws(tmp_path, args):
    from matplotlib.image import imread

    assert run("plot", *args, "--out", tmp_path / "p.png") == 0
    assert imread(tmp_path / "p.png")[..., :3].std() > 0.05


def test_tokens_and_run_names_are_drawn_as_typed(tmp_path):
    import matplotlib

    tokenizer = Subwords.learn(['$^$ "<"'] * 9, 99)
    translator = mt.Translator(small_model(vocab_size=tokenizer.size), tokenizer)
    figures = {
        ("▁$^$", '▁"<"', "&"): plots.attention(translator, '$^$ "<" &', "encoder"),
        ("_" + AWKWARD,): plots.training({"_" + AWKWARD: [{"step": 1, "loss": 1, "lr": 1}]}),
    }
    for wanted, figure in figures.items():
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            plots.save(figure, str(tmp_path / "p.svg"))
        assert set(wanted) <= {x.text for x in xml.parse(tmp_path / "p.svg").findall(".//{*}text")}


def test_plot_mistakes(tmp_path, capsys):
    out = ["--out", tmp_path / "p.png"]
    assert ".png, .svg or .pdf" in refusal(capsys, "plot", "masks", "--out", tmp_path / "p.doc")
    assert "length must be from 1" in refusal(capsys, "plot", "masks", "--length", 0, *out)
    assert "no metrics" in refusal(capsys, "plot", "training", tmp_path, *out)
    assert "1 to 64 tokens" in refusal(
        capsys, "plot", "attention", SAVED, "--text", " ", "--device", "cpu", *out
    )
