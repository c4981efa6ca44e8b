"""Training loses nothing, whatever stops it."""

import errno
import json
import os
import re
import shutil
import signal
import sys

import numpy as np
import pytest
import safetensors.numpy

import minitransformer as mt
from minitransformer.runs import files
from minitransformer.runs.folder import Folder
from minitransformer.runs.settings import resolve
from minitransformer.training import history
from minitransformer.training.history import Result
from minitransformer.training.step import Stepper
from minitransformer.training.tasks import Translation

from ..helpers import ROOT, refusal, run, spawn, train_args, write_corpus

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
BUSY = {"steps": 12, "valid_every": 3, "save_every": 2, "log_every": 1, "workers": 2, "average": 2}


def outcome(path):
    """The published model, the last checkpoint, and the metrics without their timings."""
    folder = Folder(path)
    last = folder.numbered("checkpoints", folder.steps_of("checkpoints")[-1])
    arrays = {name: x.tobytes() for name, x in safetensors.numpy.load_file(last).items()}
    return (
        folder.model.read_bytes(),
        arrays,
        [line | {"seconds": 0} for line in folder.read_metrics()],
    )


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("extra", [{}, {"precision": "fp16"}, {"valid_every": 3}], ids=str)
def test_four_steps_then_four_more_equal_eight(tmp_path, extra):
    assert run(*train_args(tmp_path, "whole", workers=2, batch_tokens=400, **extra)) == 0
    assert run(*train_args(tmp_path, steps=4, workers=2, batch_tokens=400, **extra)) == 0
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 8, "--device", "cpu") == 0
    resumed, whole = outcome(tmp_path / "run"), outcome(tmp_path / "whole")
    assert resumed[:2] == whole[:2]
    assert resumed[2][-1]["epoch"] > 1  # so the order was shuffled again on the way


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
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(tmp_path, monkeypatch, capsys, number):
    assert run(*train_args(tmp_path, "whole", **BUSY)) == 0
    step = Stepper.step

    def interrupted(self, batch, at):
        if at == 5:
            os.kill(os.getpid(), number)
        return step(self, batch, at)

    monkeypatch.setattr(Stepper, "step", interrupted)
    assert run(*train_args(tmp_path, **BUSY)) == 128 + number
    assert "saved step 5" in capsys.readouterr().err
    assert run(*train_args(tmp_path, **BUSY), "--resume") == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    assert run(*train_args(folder, steps=4, save_every=2)) == 0
    assert run(*train_args(folder, "other", steps=4, seed=2, vocab_size=60)) == 0
    return folder


@pytest.fixture
def started(template, tmp_path):
    """A folder that holds the corpus and a run at step 4, with checkpoints of steps 2 and 4."""
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    return tmp_path


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


def edit_config(folder, **changes):
    path = folder / "run/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


LAST = "checkpoints/step-00000004.safetensors"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: truncate(d / "run" / LAST), "truncated.*remove it to resume from step 2"),
        (lambda d: shutil.copy(d / "other" / LAST, d / "run" / LAST), "not one of this run's"),
        (lambda d: truncate(d / "run/tokenizer.model"), "tokenizer.model is truncated"),
        (lambda d: truncate(d / "run/config.json"), "config.json is damaged"),
        (lambda d: edit_config(d, format_version=99), "format version 99.*upgrade"),
        (lambda d: write_corpus(d, seed=1), "data has changed"),
        (lambda d: shutil.rmtree(d / "run/checkpoints"), "no checkpoint left"),
    ],
)
def test_damage_is_named_and_nothing_is_touched(started, capsys, damage, message):
    damage(started)
    before = contents(started)
    error = refusal(capsys, *train_args(started), "--resume")
    assert re.search(message, error)
    assert contents(started) == before


def test_resuming_a_finished_run_says_so_and_keeps_its_model(started, capsys):
    before = outcome(started / "run")
    assert run(*train_args(started, steps=2), "--resume") == 0
    assert "already at step 4" in capsys.readouterr().err
    assert outcome(started / "run") == before


def test_other_refusals_touch_nothing(started, capsys):
    before, args = contents(started), train_args(started)
    assert "already holds a run" in refusal(capsys, *args)
    assert "dropout = 0.3: the run was started with 0.1" in refusal(
        capsys, *args, "--resume", "--dropout", 0.3
    )
    assert "holds other files" in refusal(capsys, *train_args(started, out="."))
    with files.locked(started / "run/.lock"):
        assert "another trainer" in refusal(capsys, *args, "--resume")
    assert contents(started) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: truncate(d / "run/model.safetensors"), "truncated"),
        (lambda d: (d / "run/model.safetensors").unlink(), "is missing"),
        (lambda d: shutil.copy(d / "other/model.safetensors", d / "run"), "another run"),
        (lambda d: shutil.copy(d / "run" / LAST, d / "run/model.safetensors"), "does not fit"),
        (lambda d: (d / "run/config.json").write_text('{"layers": 2}'), "not ours"),
        (lambda d: shutil.rmtree(d / "run"), "not a run folder"),
    ],
)
def test_load_names_damage(started, damage, message):
    damage(started)
    with pytest.raises(mt.InputError, match=message):
        mt.load(started / "run")


@posix_only
def test_a_full_disk_leaves_the_last_checkpoint_whole(started):
    limit = "import resource as r, sys; r.setrlimit(r.RLIMIT_FSIZE, (20000, 20000))\n"
    program = limit + "from minitransformer import cli; sys.exit(cli.main(sys.argv[1:]))"
    before = contents(started / "run/checkpoints")
    done = spawn([sys.executable, "-B", "-c", program, *train_args(started), "--resume"], text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "cannot write" in done.stderr and os.strerror(errno.EFBIG) in done.stderr
    assert contents(started / "run/checkpoints") == before
    assert run(*train_args(started), "--resume") == 0


def test_a_non_finite_loss_leaves_the_last_checkpoint_whole(started, capsys, monkeypatch):
    monkeypatch.setattr(Stepper, "rate", lambda self, update: 1e38)
    before = contents(started / "run/checkpoints")
    error = refusal(capsys, *train_args(started), "--resume")
    assert "not finite" in error and "step 4 is whole" in error
    assert contents(started / "run/checkpoints") == before


def scripted_validation(monkeypatch, scores):
    """Each validation gets the next score. Returns the weights that each was shown."""
    shown, scores = [], iter(scores)

    def validate(self, model):
        shown.append(model.state_dict())
        return 1.0, next(scores)

    monkeypatch.setattr(Translation, "validate", validate)
    return shown


@pytest.mark.parametrize(("score_of_average", "winner"), [(1, 1), (99, -1)])
def test_early_stopping_the_best_and_the_average(tmp_path, monkeypatch, score_of_average, winner):
    shown = scripted_validation(monkeypatch, [10, 30, 20, 20, 25, 30, score_of_average])
    args = train_args(tmp_path, steps=100, valid_every=2, patience=4, average=2, keep_checkpoints=1)
    assert run(*args) == 0
    folder = Folder(tmp_path / "run")
    assert folder.read_metrics()[-1]["step"] == 12
    assert (folder.steps_of("checkpoints"), folder.steps_of("snapshots")) == ([12], [4, 10, 12])
    for name, value in safetensors.numpy.load_file(folder.model).items():
        assert np.array_equal(value, shown[winner][name])
        assert np.array_equal(shown[-1][name], (shown[4][name] + shown[5][name]) / 2)


def test_the_loss_breaks_a_tie_and_counts_as_a_gain():
    results = [Result(1, 3.0, 5), Result(2, 2.0, 5), Result(3, 1.0, 4), Result(4, 1.5, 4)]
    assert history.best_of(results).step == 2
    assert [history.out_of_patience(results, patience) for patience in (0, 1, 2)] == [0, 1, 0]


def test_a_gpu_run_opens_and_resumes_with_no_cupy(tmp_path, simulator, monkeypatch):
    assert run(*train_args(tmp_path, device="cuda", steps=3, precision="fp16")) == 0
    lines = ["eins zwei", "zwölf"]
    on_gpu = mt.load(tmp_path / "run", "cuda").translate(lines)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert mt.load(tmp_path / "run").translate(lines) == on_gpu
    assert run(*train_args(tmp_path, steps=4), "--resume") == 0


def test_training_on_the_device_waits_only_to_log(tmp_path, simulator):
    waits = []
    for log_every in (100, 5):
        simulator.reset()
        args = train_args(tmp_path, str(log_every), device="cuda", steps=20, valid_every=100)
        assert run(*args, "--log-every", log_every) == 0
        waits.append(simulator.counts["waits"])
    assert waits[1] - waits[0] == 3


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_each_released_format_opens_and_resumes(tmp_path, version):
    """Every later release must pass this on the same files."""
    shutil.copytree(ROOT / f"tests/saved/format-{version}/run", tmp_path / "run")
    shutil.copy(ROOT / "tests/saved/format-1/pairs.tsv", tmp_path)
    assert mt.load(tmp_path / "run").translate(["drei fünf", "zwölf eins acht"]) == [
        "three five",
        "twelve one eight",
    ]
    last = Folder(tmp_path / "run").read_metrics()[-1]
    args = ["--out", tmp_path / "run", "--pairs", tmp_path / "pairs.tsv", "--device", "cpu"]
    assert run("train", *args, "--resume", "--steps", last["step"] + 2) == 0
    assert Folder(tmp_path / "run").read_metrics()[-1]["loss"] < last["loss"] + 0.3
    resumed = Folder(tmp_path / "run").read_run().training
    assert (resumed.cooldown, resumed.optimizer) == (None, "adam")  # not a new run's defaults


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
