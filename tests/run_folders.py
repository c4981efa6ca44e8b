"""For the tests that make, read and compare run folders."""

import io
import sys

import pytest
import safetensors.numpy

from minitransformer.runs.folder import Folder

from .helpers import (
    ROOT,
    flags,
    number_pairs,
    run,
)

SAVED = ROOT / "tests/saved/format-1/run"


def feed(monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))


def translated(capsys, monkeypatch, text, *flags, folder=SAVED):
    feed(monkeypatch, text)
    capsys.readouterr()
    assert run("translate", folder, "--device", "cpu", *flags) == 0
    return capsys.readouterr().out.splitlines()


CPU = ("--device", "cpu")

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


TEXT = "".join(f"{de}  = {en}\n" for de, en in number_pairs(60))


def language_args(folder, out="run", text=TEXT, **changes):
    (folder / "text").write_bytes(text.encode())
    given = {"text": folder / "text", "out": folder / out, "decoder_layers": 1, "d_model": 16}
    given |= {"d_ff": 16, "heads": 2, "context": 16, "batch_tokens": 96, "steps": 8, "warmup": 2}
    given |= {"workers": 1, "device": "cpu"} | changes
    return ["train", *flags(**{name: x for name, x in given.items() if x is not None})]
