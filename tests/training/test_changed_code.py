"""Training a class of the user's with --model."""

import json

import pytest

from minitransformer.runs import formats
from minitransformer.runs.folder import Folder

from ..helpers import run
from ..run_folders import CPU, language_args, outcome

WARNING = "was trained with other code"
SCALED = """
import minitransformer as mt

class Mine(mt.LanguageModel):
    def forward(self, ids):
        return super().forward(ids) * {}
"""
COUNTING = """
import types
import numpy as np
import minitransformer as mt

class Counted(mt.nn.Module):
    def __init__(self, inner):
        self.inner, self.helper = inner, types.SimpleNamespace(calls=0)
        self.register_buffer("calls", np.array(0))
        self.register_buffer("helpers_calls", None)
        self.register_buffer("mask", np.array([0, -np.inf], np.float32))

    def forward(self, x):
        self.calls.data += 1
        self.helper.calls += 1
        self.helpers_calls = np.array(self.helper.calls)
        return self.inner(x)

    def get_extra_state(self):
        return self.helper.calls

    def set_extra_state(self, calls):
        self.helper.calls = calls

class Mine(mt.LanguageModel):
    def __init__(self, config):
        super().__init__(config)
        self.layers[0].linear2 = Counted(self.layers[0].linear2)
"""


def flag(folder, source):
    (path := folder / f"mine{len(list(folder.glob('*.py')))}.py").write_text(source)
    return "--model", f"{path}:Mine"


def test_each_command_says_that_a_class_has_changed_and_resuming_does_not_forget(
    tmp_path, capsys, caplog
):
    out, two, three = tmp_path / "run", *(flag(tmp_path, SCALED.format(x)) for x in (2, 3))
    assert run(*language_args(tmp_path, steps=1), *two) == 0
    score = "score", out, "--text", tmp_path / "text", *CPU
    assert run(*score, *flag(tmp_path, SCALED.format("2  # the same"))) == 0
    assert WARNING not in caplog.text
    assert run(*language_args(tmp_path, steps=2), "--resume", *three) == 0
    assert WARNING in capsys.readouterr().err
    assert run(*score, *three) == run("info", out, *three) == 0
    assert caplog.text.count(WARNING) == 2 and "changed_code Mine\n" in capsys.readouterr().out


def test_a_folder_with_format_3s_digests_opens_as_before(tmp_path, caplog):
    mine = flag(tmp_path, SCALED.format(2))
    assert run(*language_args(tmp_path, steps=1), *mine) == 0
    path = Folder(tmp_path / "run").config
    content = json.loads(path.read_text())
    for key in ("format_version", "sha256", "begun_in"):
        del content[key]
    for method, is_noted in (("Mine.forward", False), ("LanguageModel.__init__", True)):
        content["changed_code"] = {"Mine.loss": "1" * 16, method: "0" * 16}
        old = {"format_version": 3, "sha256": formats.checksum(content)}
        path.write_text(json.dumps(content | old))
        assert run("info", tmp_path / "run", *mine) == 0
        assert (WARNING in caplog.text) == is_noted


@pytest.mark.parametrize("more", [[], ["--checkpoint-activations"], ["--precision=bf16"]], ids=str)
def test_a_buffer_changes_once_a_step_and_is_saved_resumed_and_handed_on(tmp_path, more):
    mine = *flag(tmp_path, COUNTING), *more
    given = {"batch_tokens": 1024, "valid_every": 5, "average": 2, "cosine_end": 10}

    def train(out, steps):
        args = language_args(tmp_path, out, steps=steps, workers=None, **given)
        assert run(*args, *mine, "--resume") == 0
        arrays = Folder(tmp_path / out).read_numbered("checkpoints", steps, saved(out))[0]
        return [arrays[f"weights/layers.0.linear2.{x}"] for x in ("calls", "helpers_calls")]

    def saved(out):
        return Folder(tmp_path / out).read_run()

    assert train("whole", 10) == [10, 10] and saved("whole").training.split == 1
    assert train("run", 5) == [5, 5] and train("run", 10) == [10, 10]
    assert outcome(tmp_path / "run")[:2] == outcome(tmp_path / "whole")[:2]
    tune = ["--init", tmp_path / "run", "--text", tmp_path / "text", "--steps", 1]
    assert run("train", "--out", tmp_path / "tuned", *tune, *mine, *CPU) == 0
