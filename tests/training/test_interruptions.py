"""Training loses nothing, whatever stops it."""

import os
import signal
import subprocess
import sys

import pytest

from minitransformer.runs.folder import Folder
from minitransformer.runs.settings import Settings
from minitransformer.training import loop
from minitransformer.training.commands.text_tasks import Translation

from ..helpers import ROOT, command, refusal, run, spawn, train_args
from ..run_folders import BUSY, contents, outcome, posix_only


@posix_only
@pytest.mark.parametrize("call", [2, 4, 5], ids=["midway", "the last step's", "the average's"])
def test_ctrl_c_cuts_a_validation_short_and_loses_nothing(tmp_path, monkeypatch, capsys, call):
    assert run(*train_args(tmp_path, "whole", **BUSY)) == 0
    validate, calls = Translation.validate, []

    def interrupted(self, model):
        calls.append("began")
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGINT)
            calls.append("went on")
        return validate(self, model)

    monkeypatch.setattr(Translation, "validate", interrupted)
    assert run(*train_args(tmp_path, **BUSY)) == 130 and "went on" not in calls
    assert f"after step {min(3 * call, 12)}" in capsys.readouterr().err
    assert run(*train_args(tmp_path, **BUSY), "--resume") == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


@posix_only
@pytest.mark.parametrize(("steps", "first"), [(12, 2), (11, 4)], ids=["midway", "off the schedule"])
def test_a_validation_that_is_cut_short_again_is_still_made_up(tmp_path, monkeypatch, steps, first):
    given = BUSY | {"steps": steps}
    assert run(*train_args(tmp_path, "whole", **given)) == 0
    validate, calls = Translation.validate, []

    def interrupted(self, model):
        calls.append(None)
        if len(calls) in (first, first + 1):
            os.kill(os.getpid(), signal.SIGINT)
        return validate(self, model)

    monkeypatch.setattr(Translation, "validate", interrupted)
    assert [run(*train_args(tmp_path, **given), "--resume") for _ in range(3)] == [130, 130, 0]
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


@pytest.fixture
def hang_up():
    """Sets what SIGHUP does, since the tests may themselves run under nohup."""
    before = signal.signal(signal.SIGHUP, lambda *_: None)
    yield lambda handler: signal.signal(signal.SIGHUP, handler)
    signal.signal(signal.SIGHUP, before)


@posix_only
def test_under_nohup_a_hang_up_stops_nothing(tmp_path, monkeypatch, hang_up):
    hang_up(signal.SIG_IGN)
    step = loop.step
    monkeypatch.setattr(loop, "step", lambda *x: os.kill(os.getpid(), signal.SIGHUP) or step(*x))
    assert run(*train_args(tmp_path, steps=2)) == 0


@posix_only
def test_a_closed_standard_error_saves_first(tmp_path):
    argv = command(*train_args(tmp_path, steps=10**6, valid_every=3, patience=0))
    with subprocess.Popen(argv, stderr=subprocess.PIPE, cwd=ROOT) as process:
        assert any(b"parameters" in line for line in process.stderr)
        process.stderr.close()
    assert process.returncode == 128 + signal.SIGPIPE
    folder = Folder(tmp_path / "run")
    last = folder.read_metrics()[-1]
    assert folder.steps_of("checkpoints")[-1] == last["step"] and "valid_loss" in last


DYING = """
import os, sys
from minitransformer import cli
left, fsync = int(sys.argv[1]), os.fsync
def die_in_time(descriptor):
    global left
    if not (left := left - 1):
        os.kill(os.getpid(), 9)
    fsync(descriptor)
os.fsync = die_in_time
sys.exit(cli.main(sys.argv[2:]))
"""


@posix_only
def test_kill_9_at_many_moments(tmp_path):
    """Every file is synced before its rename and after it, so these kills fall on both sides."""
    assert run(*train_args(tmp_path, "whole", **BUSY)) == 0
    args = [*train_args(tmp_path, **BUSY), "--resume"]
    for syncs in (1, 3, 4, 7, 8, 9, 10, 7, 8, 9, 12, 11, 6):
        assert spawn([sys.executable, "-c", DYING, str(syncs), *args]).returncode == -9
    with open(tmp_path / "run/metrics.jsonl", "a") as metrics:
        metrics.write('{"step": 1')
    assert run(*args) == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")
    assert not list(tmp_path.rglob("*.partial"))


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_saves_first(tmp_path, monkeypatch, capsys, hang_up, name):
    number = getattr(signal, name)
    assert run(*train_args(tmp_path, "whole", **BUSY)) == 0
    step = loop.step

    def interrupted(self, batch, at):
        if at == 5:
            os.kill(os.getpid(), number)
        return step(self, batch, at)

    monkeypatch.setattr(loop, "step", interrupted)
    assert run(*train_args(tmp_path, **BUSY)) == 128 + number
    assert "after step 5" in capsys.readouterr().err
    assert run(*train_args(tmp_path, **BUSY), "--resume") == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_a_non_finite_loss_leaves_the_last_checkpoint_whole(started, capsys, monkeypatch):
    monkeypatch.setattr(Settings, "rate", lambda *_, **__: 1e38)
    before = contents(started / "run/checkpoints")
    error = refusal(capsys, *train_args(started), "--resume")
    assert "not finite" in error and "step 4 is whole" in error
    assert contents(started / "run/checkpoints") == before
