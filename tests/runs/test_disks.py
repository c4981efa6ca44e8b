"""Saving to a disk that is full, or lacks a feature, and the habits of other systems."""

import errno
import os
import sys
import warnings
from pathlib import Path

import pytest

import minitransformer as mt
from minitransformer.runs.folder import Folder

from ..helpers import refusal, run, spawn, train_args
from ..run_folders import SAVED, contents, outcome, posix_only


@posix_only
@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP, errno.EINVAL])
def test_training_saves_on_a_disk_with_no_sync_modes_or_locks(tmp_path, monkeypatch, number):
    def unsupported(*_, **__):
        raise OSError(number, os.strerror(number))

    for name in ("os.fsync", "fcntl.flock", "pathlib.Path.chmod"):
        monkeypatch.setattr(name, unsupported)
    assert run(*train_args(tmp_path, steps=2)) == run(*train_args(tmp_path), "--resume") == 0
    assert Folder(tmp_path / "run").steps_of("checkpoints") == [2, 8]


@pytest.mark.parametrize("name", [".DS_Store", "._notes", "Thumbs.db", "desktop.ini", "notes"])
def test_a_folder_with_only_a_file_managers_files_is_empty(tmp_path, name):
    for folder in ("run", "course"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text("theirs")
    statuses = run(*train_args(tmp_path, steps=1)), run("course", "start", tmp_path / "course")
    assert statuses == ((1, 1) if name == "notes" else (0, 0))
    assert (tmp_path / "run" / name).read_text() == "theirs"


@pytest.mark.parametrize("call", ["replace", "unlink"])
def test_a_file_that_is_busy_for_a_moment_is_tried_again(tmp_path, monkeypatch, call):
    given = {"steps": 3, "save_every": 1}
    assert run(*train_args(tmp_path, "whole", **given)) == 0
    real, refused = getattr(Path, call), set()

    def busy_once(path, *args, **options):
        if path not in refused:
            refused.add(path)
            raise PermissionError(errno.EACCES, "Access is denied")
        return real(path, *args, **options)

    monkeypatch.setattr(Path, call, busy_once)
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert run(*train_args(tmp_path, **given)) == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")
    assert Folder(tmp_path / "run").steps_of("checkpoints") == [2, 3]


def denied(*_):
    raise PermissionError(errno.EACCES, "Access is denied")


def test_a_file_that_stays_busy_gets_one_line(started, monkeypatch, capsys):
    before = contents(started)
    monkeypatch.setattr(Path, "replace", denied)
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert "Access is denied" in refusal(capsys, *train_args(started), "--resume")
    assert contents(started) == before


def test_commands_run_where_pythons_own_file_cannot_be_read(monkeypatch):
    monkeypatch.setattr("platform.libc_ver", denied)
    assert run("info", SAVED) == 0


def test_on_macos_the_command_hides_only_numpys_false_warnings(monkeypatch, recwarn):
    def warn(_):
        for op in ("matmul", "exp"):
            warnings.warn(f"overflow encountered in {op}", RuntimeWarning, stacklevel=1)

    monkeypatch.setattr("minitransformer.cli.info.run", warn)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert run("info", SAVED) == 0
    assert [str(x.message) for x in recwarn] == ["overflow encountered in exp"]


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


@posix_only
def test_a_disk_with_no_locks_keeps_no_marker_that_outlives_the_trainer(
    started, monkeypatch, capsys
):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", unsupported)
    (started / "run/.lock").write_text("12345\nanother-host\n")
    assert run(*train_args(started), "--resume") == 0
    assert "this disk has no locks" in capsys.readouterr().err


def test_a_folder_that_cannot_be_written_is_not_blamed_on_locks(tmp_path, monkeypatch, capsys):
    def read_only(path, *rest, real=os.open, **options):
        if str(path).endswith(".lock"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return real(path, *rest, **options)

    monkeypatch.setattr(os, "open", read_only)
    assert run(*train_args(tmp_path)) == 1
    error = capsys.readouterr().err
    assert os.strerror(errno.EROFS) in error and "no locks" not in error


@pytest.mark.parametrize("method", ["save", "export"])
def test_after_a_full_disk_the_same_call_works(tmp_path, monkeypatch, method):
    write, real, calls = getattr(mt.load(SAVED), method), Path.replace, []

    def full(path, target):
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        calls.append(real(path, target))

    with monkeypatch.context() as patch, pytest.raises(mt.InputError, match="No space"):
        patch.setattr(Path, "replace", full)
        write(tmp_path)
    write(tmp_path)
