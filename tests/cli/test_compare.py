"""`compare`, and the curves of groups of runs."""

import json

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain
from minitransformer.runs.folder import Folder

from ..helpers import refusal, run, train_args
from ..run_folders import CPU, SAVED


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("runs"), ["hard-1", "soft-1", "hard-2", "soft-2"]
    for name in names:
        changes = {"seed": name[-1], "smoothing": 0.3 * ("soft" in name), "log_every": 1}
        assert run(*train_args(folder, name, steps=4, save_every=int(name[-1]), **changes)) == 0
    return [folder / name for name in names]


def compared(capsys, *folders):
    capsys.readouterr()
    assert run("compare", *folders, "--json") == 0
    out, err = capsys.readouterr()
    return json.loads(out), err


def test_a_row_has_what_differs_and_the_mean_and_spread_of_the_kept_models(runs, capsys):
    (hard, soft), notes = compared(capsys, *runs)
    assert [(x["settings"], x["runs"]) for x in (hard, soft)] == [
        ({"smoothing": x}, 2) for x in (0, 0.3)
    ]
    losses = [Folder(x).about_model()["scores"]["loss"] for x in runs[1::2]]
    assert [soft[x]["valid_loss"] for x in ("mean", "std")] == pytest.approx(
        [np.mean(losses), np.std(losses, ddof=1)]
    )
    assert soft["parameters"] == sum(x.size for x in mt.load(runs[0]).model.parameters())
    assert "compare valid_cross_entropy" in notes and notes.count("not comparable") == 1
    assert run("compare", *runs) == 0
    assert f"{np.mean(losses):.4f} ± " in capsys.readouterr().out.splitlines()[2]


def test_other_data_and_another_tokenizer_are_named(runs, capsys):
    groups, notes = compared(capsys, runs[0], SAVED)
    assert "other training or validation data" in notes and "other tokenizers" in notes
    assert groups[0]["std"]["valid_loss"] is None
    assert "not a run folder" in refusal(capsys, "compare", runs[0].parent)


def test_the_cross_entropy_is_what_score_gives_whatever_the_smoothing(tmp_path):
    files = {"valid_src": tmp_path / "train.de", "valid_tgt": tmp_path / "train.en"}
    assert run(*train_args(tmp_path, steps=2, smoothing=0.3, **files)) == 0
    lines = [x.read_text("utf-8").splitlines() for x in files.values()]
    expected = -np.concatenate(mt.load(tmp_path / "run").score(*lines)).mean()
    last = Folder(tmp_path / "run").read_metrics()[-1]
    assert last["valid_cross_entropy"] == pytest.approx(expected, 1e-5) != last["valid_loss"]


def test_only_the_same_experiment_is_grouped(tmp_path, capsys):
    for name, flags in {
        "a": ["--seed=1"],
        "b": ["--seed=2"],
        "c": ["--seed=3", "--reverse"],
    }.items():
        small = "--steps=1", "--d-model=8", "--batch-sentences=4", *CPU
        assert run("copy", "--out", tmp_path / name, *flags, *small) == 0
    assert [x["runs"] for x in compared(capsys, *sorted(tmp_path.iterdir()))[0]] == [2, 1]
    for name, seed, lr in (("d", 1, 0.1), ("e", 2, 0.2), ("f", 2, 0.1), ("g", 1, 0.1)):
        sgd = mt.optim.SGD((model := mt.nn.Linear(1, 1)).parameters(), lr)
        mt.train(model, int, lambda model, _: model.bias.sum(), tmp_path / name, 1, sgd, seed=seed)
    groups, notes = compared(capsys, *(tmp_path / x for x in "defg"))
    assert [(x["settings"]["lr"], x["runs"]) for x in groups] == [(0.1, 2), (0.2, 1), (0.1, 1)]
    assert "the same settings and seed" in notes


@pytest.mark.parametrize("metric", [None, "loss"])
def test_a_group_is_one_line_in_a_band_and_the_legend_is_clear_of_it(runs, metric):
    figure = explain.plot_training(*runs, metric=metric, log=True)
    axis, legend = figure.axes[0], figure.axes[0].get_legend()
    losses = [[row["loss"] for row in Folder(x).read_metrics()] for x in runs[::2]]
    np.testing.assert_allclose(axis.lines[0].get_ydata(), np.mean(losses, axis=0))
    assert set(axis.collections[0].get_paths()[0].vertices[:, 1]) == set(np.ravel(losses))
    assert [x.get_text()[-14:] for x in legend.get_texts()] == ["hard (2 seeds)", "soft (2 seeds)"]
    figure.draw_without_rendering()
    assert axis.get_yscale() == "log"
    assert not any(legend.get_window_extent().overlaps(x.get_window_extent()) for x in figure.axes)
