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
    table = capsys.readouterr().out
    assert f"{np.mean(losses):.4g} ± " in table.splitlines()[2]
    assert explain.compare(*runs) == [hard, soft] and f"{explain.compare(*runs)}\n" == table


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


def trained(out, seed=1, score=1.0, model=None, optimizer=None, **options):
    model = model or mt.nn.Linear(1, 1)
    sgd = mt.optim.SGD(model.parameters(), **{"lr": 0.1} | (optimizer or {}))

    def loss(model, _):
        return model.parameters()[0].sum()

    def validate(_):
        return {"loss": 1.0, "score": score}

    mt.train(model, int, loss, out, 2, sgd, validate, seed=seed, **options)
    return out


def test_a_programs_runs_are_grouped_only_by_what_they_say_and_record(tmp_path, capsys):
    groups, notes = compared(capsys, *(trained(tmp_path / f"{x}", x) for x in (1, 2)))
    assert [x["runs"] for x in groups] == [1, 1] and "experiment=" in notes

    seeds = {"a": 1, "b": 2, "c": 3, "again": 1}
    runs = [trained(tmp_path / k, x, experiment={"noise": k == "c"}) for k, x in seeds.items()]
    groups, notes = compared(capsys, *runs)
    assert [(x["settings"]["noise"], x["runs"]) for x in groups] == [(0, 2), (1, 1), (0, 1)]
    assert "a seed repeats" in notes


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"optimizer": {"weight_decay": 5}}, "weight_decay"),
        ({"optimizer": {"momentum": 0.5}}, "momentum"),
        ({"optimizer": {"lr": lambda step: 0.1 / step}}, "lr"),
        ({"model": mt.nn.Sequential(mt.nn.Linear(1, 1), mt.nn.Dropout(0.5))}, "module 1"),
    ],
)
def test_what_a_run_records_keeps_it_apart_whatever_it_says(tmp_path, change, shown):
    runs = trained(tmp_path / "a", 1, experiment={}), trained(tmp_path / "b", 2, experiment={})
    first, other = explain.compare(*runs, trained(tmp_path / "c", 3, experiment={}, **change))
    assert (first["runs"], other["runs"]) == (2, 1)
    assert first["settings"][shown] != other["settings"][shown]


@pytest.mark.parametrize(
    ("scores", "shown"),
    [
        ((1.6e-7, 4.8e-7), "3.2e-07 ± 2.3e-07"),
        ((100.7, 100.9), "100.8 ± 0.14"),
        ((1.0, np.inf), "not finite"),
        ((np.nan, 1.0), "not finite"),
    ],
)
def test_a_score_has_enough_digits_and_the_json_stays_json(tmp_path, capsys, scores, shown):
    runs = [trained(tmp_path / f"{i}", i, x, experiment={}) for i, x in enumerate(scores)]
    assert shown in repr(explain.compare(*runs))
    capsys.readouterr()
    assert run("compare", *runs, "--json") == 0
    lines = [line for x in runs for line in (x / "metrics.jsonl").read_text().splitlines()]
    for text in (capsys.readouterr().out, *lines):
        json.loads(text, parse_constant=pytest.fail)


def test_a_run_that_diverged_has_a_row_and_an_escape_is_spelt_out(tmp_path, capsys):
    with pytest.raises(mt.Diverged):
        trained(tmp_path / "a", optimizer={"lr": 1e39})
    trained(tmp_path / "b", experiment={"name": "\x1b[2J"})
    for command in (["compare", tmp_path / "a"], ["info"]):
        capsys.readouterr()
        assert run(*command, tmp_path / "b") == 0
        assert "\x1b" not in (out := capsys.readouterr().out) and "[2J" in out
    assert "1 with no model" in repr(explain.compare(tmp_path / "a", tmp_path / "b"))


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
