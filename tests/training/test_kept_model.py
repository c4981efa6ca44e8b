"""Which weights are the run's model, and that a finished one is never lost."""

import shutil

import pytest

import minitransformer as mt
from minitransformer.runs.folder import Folder
from minitransformer.training import loop
from minitransformer.training.commands.text_tasks import Language

from ..helpers import NUMBERS, refusal, run, train_args
from ..run_folders import CPU, language_args, outcome

NOAM = {"schedule": "noam", "valid_every": 10}


def facts(capsys, path):
    capsys.readouterr()
    assert run("info", path) == 0
    return dict(line.split(" ", 1) for line in capsys.readouterr().out.splitlines())


def script(monkeypatch, *losses):
    losses = iter(losses)
    monkeypatch.setattr(Language, "validate", lambda *_: {"loss": next(losses)})


def killed(monkeypatch, args, at):
    """Run the command, and end it with no chance to save as step `at` begins."""
    step = loop.step

    def dying(self, batch, number):
        if number == at:
            raise SystemExit(9)
        return step(self, batch, number)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "step", dying)
        assert run(*args) == 9


def models(path):
    return {file.name: file.read_bytes() for file in path.glob("model*.safetensors")}


def test_exact_matches_choose_among_answers_too_short_for_bleu(tmp_path, capsys):
    (tmp_path / "words").write_text("".join(f"{a}\t{b}\n" for a, b in NUMBERS.items()) * 6, "utf-8")
    given = {"src": None, "tgt": None, "pairs": tmp_path / "words", "dropout": 0, "patience": 0}
    assert run(*train_args(tmp_path, **given, steps=60, valid_every=10, vocab_size=200)) == 0
    assert "exact matches choose the model" in capsys.readouterr().err
    assert mt.load(tmp_path / "run").translate(NUMBERS) == list(NUMBERS.values())
    found = facts(capsys, tmp_path / "run")
    assert (found["valid_bleu"], found["valid_exact"]) == ("0.0", "100.0")


@pytest.mark.parametrize(
    ("of_average", "source", "step", "loss"),
    [(9.0, "step 4", "4", "1.0"), (0.5, "the average of 2 snapshots, steps 4 to 6", "6", "0.5")],
)
def test_info_describes_the_weights(tmp_path, monkeypatch, capsys, of_average, source, step, loss):
    script(monkeypatch, 2.0, 1.0, 3.0, of_average)
    assert run(*language_args(tmp_path, steps=6, valid_every=2, average=2)) == 0
    expected = {"source": source, "step": step, "valid_loss": loss}
    assert facts(capsys, tmp_path / "run").items() >= (expected | {"last_step": "6"}).items()
    (tmp_path / "run/metrics.jsonl").unlink()
    assert facts(capsys, tmp_path / "run").items() >= expected.items()


def test_a_finished_model_survives_two_tries_at_a_longer_run(tmp_path, monkeypatch):
    script(monkeypatch, *range(99, 0, -1))  # each validation is the best so far
    assert run(*language_args(tmp_path, steps=20, **NOAM)) == 0
    (finished,) = models(tmp_path / "run").values()
    killed(monkeypatch, [*language_args(tmp_path, steps=30, **NOAM), "--resume"], at=21)
    assert run(*language_args(tmp_path, steps=40, **NOAM), "--resume") == 0
    kept = models(tmp_path / "run")
    assert kept["model-step-20.safetensors"] == finished and len(set(kept.values())) == 3


def test_a_finished_model_stays_until_a_better_one_exists(tmp_path, monkeypatch, capsys):
    script(monkeypatch, 3.0, 2.0, 2.5, 1.0)
    assert run(*language_args(tmp_path, steps=7, valid_every=4, save_every=1)) == 0
    finished = models(tmp_path / "run")
    longer = [*language_args(tmp_path, steps=20, valid_every=4), "--resume"]
    killed(monkeypatch, longer, at=10)
    assert models(tmp_path / "run") == finished
    killed(monkeypatch, longer, at=13)
    assert facts(capsys, tmp_path / "run")["step"] == "12"
    assert models(tmp_path / "run")["model-step-7.safetensors"] == finished["model.safetensors"]


def test_a_longer_run_that_ends_worse_says_so(tmp_path, monkeypatch, capsys):
    script(monkeypatch, 1.0, 2.0)
    assert run(*language_args(tmp_path, steps=2)) == 0
    assert run(*language_args(tmp_path, steps=3), "--resume") == 0
    assert "validates better, and is kept as model-step-2" in capsys.readouterr().err
    assert facts(capsys, tmp_path / "run")["step"] == "3"


def test_the_best_model_is_kept_when_its_snapshot_is_lost(tmp_path, monkeypatch):
    script(monkeypatch, 1.0, 2.0, 3.0)
    args = language_args(tmp_path, steps=6, valid_every=2)
    killed(monkeypatch, args, at=5)
    (best,) = models(tmp_path / "run").values()
    shutil.rmtree(tmp_path / "run/snapshots")
    assert run(*args, "--resume") == 0
    assert best in models(tmp_path / "run").values()


def test_resuming_with_nothing_to_train_makes_no_copy(started):
    assert run(*train_args(started, steps=4), "--resume") == 0
    assert list(models(started / "run")) == ["model.safetensors"]


@pytest.mark.parametrize("at", [1, 3], ids=["before a checkpoint", "after one"])
def test_init_is_known_by_its_weights_and_not_by_its_path(tmp_path, monkeypatch, capsys, at):
    def tune(out, init):
        given = ["--text", tmp_path / "text", "--steps", 4, "--save-every", 2]
        return ["train", "--out", tmp_path / out, "--init", init, *given, "--resume", *CPU]

    assert run(*language_args(tmp_path, "base", steps=2)) == 0
    assert run(*tune("whole", tmp_path / "base")) == 0
    killed(monkeypatch, tune("run", tmp_path / "base"), at)
    shutil.copytree(tmp_path / "base", tmp_path / "copy")
    shutil.copytree(tmp_path / "run", tmp_path / "again")
    assert run(*language_args(tmp_path, "base", steps=4), "--resume") == 0

    monkeypatch.chdir(tmp_path)
    if at == 1:
        error = refusal(capsys, "train", "--out", "run", "--resume", *CPU)
        assert "not those that the run was started from" in error
    else:  # the checkpoint has taken their place
        assert run(*tune("again", "./base/")) == 0
        assert "not those" in refusal(capsys, *tune("run", "whole"))
    assert run(*tune("run", "copy")) == 0
    assert outcome(tmp_path / "run")[:2] == outcome(tmp_path / "whole")[:2]


def test_a_run_cannot_gain_an_init(started, capsys):
    args = [*train_args(started), "--resume", "--init", started / "other"]
    assert "the run was started with None" in refusal(capsys, *args)
    assert Folder(started / "run").read_run().training.init is None
