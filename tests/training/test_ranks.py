"""Real ranks, started by mpiexec."""

import sys

import pytest

from minitransformer.runs.folder import Folder

from ..devices import SIMULATE
from ..helpers import (
    assert_close,
    command,
    refusal,
    run,
    train_args,
)
from ..run_folders import outcome


def after(setup, *args):
    """The command, after some lines of Python."""
    main = "from minitransformer import cli; sys.exit(cli.main(sys.argv[1:]))"
    return [sys.executable, "-c", f"import os, sys\n{setup}\n{main}", *args]


@pytest.mark.parametrize(
    ("ranks", "theirs", "ours"),
    [
        (2, {"workers": 1}, {"workers": 2}),
        (2, {"workers": 2, "split": 7}, {"workers": 1, "split": 7}),
        (3, {"workers": 1, "batch_sentences": 2}, {"workers": 3, "batch_sentences": 2}),
    ],
    ids=["two ranks are two workers", "with accumulation", "fewer sentences than ranks"],
)
def test_ranks_train_the_same_bits_as_one_process(tmp_path, mpiexec, ranks, theirs, ours):
    done = mpiexec(ranks, command(*train_args(tmp_path, "ranks", steps=4, **theirs)))
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("device: cpu") == 1
    done = mpiexec(ranks, command(*train_args(tmp_path, "ranks", **theirs), "--resume"))
    assert done.returncode == 0, done.stderr
    assert run(*train_args(tmp_path, **ours)) == 0
    assert outcome(tmp_path / "ranks")[:2] == outcome(tmp_path / "run")[:2]


AT_STEP_3_ON_RANK_1 = """
from minitransformer.training import loop
step = loop.step
def failing(self, batch, number):
    if number == 3 and self.ranks.rank == 1:
        {}
    return step(self, batch, number)
loop.step = failing
"""


def test_a_failing_rank_ends_the_job_with_its_error(tmp_path, mpiexec):
    def errors_of(setup, args):
        # The ranks write to a file, because an abort may end mpiexec before it has passed on
        # what they wrote. What a rank has not flushed is still lost.
        (log := tmp_path / "stderr").write_text("")
        redirect = f"os.dup2(os.open({str(log)!r}, os.O_WRONLY | os.O_APPEND), 2)"
        assert mpiexec(2, after(f"{redirect}\n{setup}", *args)).returncode != 0
        return log.read_text("utf-8")

    setup = AT_STEP_3_ON_RANK_1.format("raise RuntimeError('a bad module')")
    assert "RuntimeError: a bad module" in errors_of(setup, train_args(tmp_path))
    args = train_args(tmp_path, "other", src=tmp_path / "absent")
    assert errors_of("", args).count("cannot read") == 1


def test_a_signal_to_one_rank_saves_and_stops_all(tmp_path, mpiexec):
    setup = AT_STEP_3_ON_RANK_1.format("os.kill(os.getpid(), 15)")
    assert "after step 3" in mpiexec(2, after(setup, *train_args(tmp_path))).stderr
    assert Folder(tmp_path / "run").steps_of("checkpoints") == [3]


def test_under_mpiexec_with_no_mpi4py_the_command_refuses(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    assert 'pip install ".[mpi]"' in refusal(capsys, *train_args(tmp_path))
    assert "only train" in refusal(capsys, "copy")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("gpus", "nccl", "uses_nccl"), [(2, True, True), (2, False, False), (1, True, False)]
)
def test_each_rank_takes_its_own_gpu(tmp_path, mpiexec, simulator, gpus, nccl, uses_nccl):
    args = train_args(tmp_path, "ranks", device="cuda", log_every=1)
    program = after(f"import fake_nccl; fake_nccl.install({nccl})", *args)
    done = mpiexec(2, ["env", f"CUPY_ON_CPU_GPUS={gpus}", SIMULATE, *program])
    assert done.returncode == 0, done.stderr
    for rank in range(2):
        assert f"rank {rank}: GPU {rank % gpus}, {8 * uses_nccl} reductions" in done.stdout
    assert run(*train_args(tmp_path, split=2, log_every=1)) == 0
    losses = [
        [x["loss"] for x in Folder(tmp_path / name).read_metrics()] for name in ("ranks", "run")
    ]
    assert_close(*losses, 1e-4)


def test_a_pmix_launcher_is_noticed_and_a_missing_library_is_named(tmp_path, capsys, monkeypatch):
    def no_library(*_):
        raise RuntimeError("cannot load MPI library")

    monkeypatch.setenv("PMIX_RANK", "1")
    monkeypatch.setattr("minitransformer.training.parallel.ranks.require", no_library)
    assert "only train" in refusal(capsys, "copy")
    assert "no MPI library" in refusal(capsys, *train_args(tmp_path))
