"""Saving to a disk that is full, or lacks a feature."""

import errno
import os
import sys

import pytest

from minitransformer.runs.folder import Folder

from ..helpers import run, spawn, train_args
from ..run_folders import contents, posix_only


@posix_only
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP, errno.EINVAL])
def test_training_saves_on_a_disk_with_no_sync_modes_or_locks(tmp_path, monkeypatch, number):
    def unsupported(*_, **__):
        raise OSError(number, os.strerror(number))

    for name in ("os.fsync", "fcntl.flock", "pathlib.Path.chmod"):
        monkeypatch.setattr(name, unsupported)
    assert run(*train_args(tmp_path, steps=2)) == run(*train_args(tmp_path), "--resume") == 0
    assert Folder(tmp_path / "run").steps_of("checkpoints") == [2, 8]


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
