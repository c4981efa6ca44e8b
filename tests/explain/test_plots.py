import xml.etree.ElementTree as xml

import pytest

import minitransformer as mt
from minitransformer.data.tokenizers import Subwords
from minitransformer.explain import curves, figures, plots

from ..helpers import refusal, run, small_model
from ..run_folders import SAVED


def test_any_text_makes_a_valid_picture_and_one_note(tmp_path):
    notes, records = [], [{"step": 1, "loss": 1, "lr": 1, "valid_exact": 100}]
    figure = curves.training({"a\x1b[0m\udcff \U00013000\U00013001": [records]})
    figures.save(figure, str(tmp_path / "p.svg"), notes.append)
    assert xml.parse(tmp_path / "p.svg") and len(notes) == 1 and "font" in notes[0]
    assert figure.axes[1].get_ylim() == (0, 105)
    assert figure.axes[1].get_xlim() == figure.axes[0].get_xlim()


def test_a_warning_about_the_layout_is_not_lost(tmp_path):
    notes, (figure, _) = [], figures.grid(9, 9, 0.5, 0.5)
    figures.save(figure, str(tmp_path / "p.png"), notes.append)
    assert len(notes) == 1 and "layout" in notes[0]


AWKWARD = '$\\frac$ "<b>" &amp; \\n'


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
    drawn = {
        ("␣$^$", '␣"<"', "&⟨unknown⟩"): plots.attention(translator, '$^$ "<" &', "encoder"),
        ("_" + AWKWARD,): curves.training({"_" + AWKWARD: [[{"step": 1, "loss": 1, "lr": 1}]]}),
    }
    for wanted, figure in drawn.items():
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figures.save(figure, str(tmp_path / "p.svg"))
        assert set(wanted) <= {x.text for x in xml.parse(tmp_path / "p.svg").findall(".//{*}text")}


def test_plot_mistakes(tmp_path, capsys):
    out = ["--out", tmp_path / "p.png"]
    assert ".png, .svg or .pdf" in refusal(capsys, "plot", "masks", "--out", tmp_path / "p.doc")
    assert "length must be from 1" in refusal(capsys, "plot", "masks", "--length", 0, *out)
    assert "no metrics" in refusal(capsys, "plot", "training", tmp_path, *out)
    assert "1 to 64 tokens" in refusal(
        capsys, "plot", "attention", SAVED, "--text", " ", "--device", "cpu", *out
    )
