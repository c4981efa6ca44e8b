import pytest

import minitransformer as mt
from minitransformer.runs.folder import Folder
from minitransformer.runs.settings import resolve

from ..helpers import run, train_args
from ..run_folders import BUSY, outcome


def rates(path):
    return {line["step"]: line["lr"] for line in Folder(path).read_metrics()}


@pytest.mark.parametrize(
    ("given", "decay", "factor"),
    [
        ({}, 0.1, 1.0),
        ({"optimizer": "adam", "lr_factor": 0.2}, 0.0, 0.2),
        ({"norm_first": False}, 0.0, 0.7),
        ({"preset": "small"}, 0.0, 0.7),
        ({"init": "any"}, 0.0, None),
        ({"preset": "tiny", "text": "any"}, 0.1, None),
    ],
    ids=str,
)
def test_the_tuned_defaults_are_the_tiny_translators_alone(given, decay, factor):
    _, settings = resolve(given)
    assert (settings.decay, settings.lr_factor) == (decay, factor)


def test_a_new_run_cools_down_over_its_last_two_fifths(tmp_path):
    for out, extra in {"run": {}, "none": {"cooldown": 0}, "late": {"warmup": 17}}.items():
        assert run(*train_args(tmp_path, out, steps=20, log_every=1, **extra)) == 0
    cooled, plain, late = (rates(tmp_path / out) for out in ("run", "none", "late"))
    assert plain == pytest.approx({s: mt.optim.noam_rate(s, 16, 1.0, 10) for s in range(1, 21)})
    assert cooled == pytest.approx({s: x * min(1, (21 - s) / 8) for s, x in plain.items()})
    assert late[17] == pytest.approx(mt.optim.noam_rate(17, 16, 1.0, 17))
    assert late[20] == pytest.approx(mt.optim.noam_rate(20, 16, 1.0, 17) / 3)


@pytest.mark.parametrize("extra", [{}, {"optimizer": "muon", "word_dropout": 0.2}], ids=str)
def test_a_run_that_is_made_longer_ends_as_if_it_always_was(tmp_path, capsys, extra):
    given = BUSY | {"keep_checkpoints": 1, "save_every": 50} | extra
    assert run(*train_args(tmp_path, "whole", **given | {"steps": 30})) == 0
    assert run(*train_args(tmp_path, **given | {"steps": 22})) == 0
    assert Folder(tmp_path / "run").steps_of("checkpoints") == [13, 22]
    finished = (tmp_path / "run/model.safetensors").read_bytes()
    assert run(*train_args(tmp_path, **given | {"steps": 5}), "--resume") == 0  # changes nothing
    assert run(*train_args(tmp_path, **given | {"steps": 30}), "--resume") == 0
    assert "goes back to step 13" in capsys.readouterr().err
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")
    assert (tmp_path / "run/model-step-22.safetensors").read_bytes() == finished


def test_without_that_checkpoint_a_longer_run_goes_on_and_says_so(tmp_path, capsys):
    assert run(*train_args(tmp_path, steps=20)) == 0
    Folder(tmp_path / "run").numbered("checkpoints", 12).unlink()
    assert run(*train_args(tmp_path, steps=22), "--resume") == 0
    error = capsys.readouterr().err
    assert "the rate rises again" in error and "resuming after step 20" in error
