"""The standard streams: pipes, terminals, locales, and streams that are closed or full."""

import errno
import os
import re
import select
import subprocess
import sys

import pytest

import minitransformer as mt

from ..helpers import (
    ROOT,
    command,
    refusal,
    spawn,
    train_args,
)
from ..run_folders import CPU, SAVED, posix_only


@posix_only
def test_a_pipe_is_answered_line_by_line():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(command("translate", SAVED, *CPU), cwd=ROOT, **pipes) as process:
        for word, expected in ((b"drei\n", b"three\n"), (b"eins\n", b"one\n")):
            process.stdin.write(word)
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline() == expected


def test_bad_text_and_closed_streams_get_one_line(tmp_path, capsys, monkeypatch):
    out = ("--out", tmp_path / "p.png")
    assert "not valid UTF-8" in refusal(
        capsys, "plot", "attention", SAVED, "--text", "\udcff", *out
    )
    with pytest.raises(mt.InputError, match="line 2: the text is not valid UTF-8"):
        mt.load(SAVED).translate(["eins", "\udcff"])
    monkeypatch.setattr(sys, "stdin", None)
    assert "input is closed" in refusal(capsys, "translate", SAVED, *CPU)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert "output is closed" in refusal(capsys, "translate", SAVED, *CPU)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_output_gets_one_line():
    with open("/dev/full", "w") as full:
        argv = command("translate", SAVED, *CPU)
        done = subprocess.run(argv, input=b"eins", stdout=full, stderr=subprocess.PIPE, cwd=ROOT)
    assert done.returncode == 1 and b"Traceback" not in done.stderr
    assert os.strerror(errno.ENOSPC).encode() in done.stderr.splitlines()[-1]


def test_utf8_under_an_ascii_locale(tmp_path):
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    (tmp_path / "t.tsv").write_text("Männer\tMänner\n" * 40, "utf-8")
    args = train_args(
        tmp_path, src=None, tgt=None, pairs=tmp_path / "t.tsv", steps=30, valid_every=30
    )
    assert spawn(command(*args), env).returncode == 0
    done = spawn(
        command("translate", tmp_path / "run", "--device", "cpu"), env, input="Männer".encode()
    )
    assert done.stdout.decode().splitlines() == ["Männer"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_at_a_terminal_translate_answers_each_line_and_train_shows_a_bar(tmp_path):
    ours, theirs = os.openpty()
    argv = command("translate", SAVED, "--device", "cpu")
    with subprocess.Popen(argv, stdin=theirs, stdout=subprocess.PIPE, cwd=ROOT) as process:
        os.write(ours, b"drei\n")
        ready = select.select([process.stdout], [], [], 120)[0]
        os.write(ours, b"\x04")
        assert ready and process.stdout.readline() == b"three\n"
    pytest.importorskip("termios").tcsetwinsize(theirs, (24, 120))
    subprocess.run(command(*train_args(tmp_path)), stderr=theirs, cwd=ROOT, check=True, timeout=120)
    shown = b""
    while select.select([ours], [], [], 0.2)[0]:
        shown += os.read(ours, 1 << 16)
    assert re.search(rb"step 8/8, \S+ left, loss \S+, rate \S+, \S+ tokens/s", shown)
