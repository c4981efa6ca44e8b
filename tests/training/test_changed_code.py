"""Training a model whose code a learner has changed."""

import shutil
import threading

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.runs.folder import Folder

from ..helpers import ROOT, command, refusal, run, spawn
from ..run_folders import CPU, language_args, outcome

WARNING = "was trained with other code"
FORWARD, LOSS, BUILD = mt.LanguageModel.forward, mt.LanguageModel.loss, mt.LanguageModel.__init__


def scaled(by):
    return lambda *args, **options: FORWARD(*args, **options) * by


def with_a_hook(self, config):
    BUILD(self, config)
    self.norm.register_forward_hook(lambda module, inputs, out: out * 2)


class OwnNorm(nn.RMSNorm):
    def forward(self, x):
        return super().forward(x) * 2


PATCHES = {
    "LanguageModel.forward": lambda p: p.setattr(mt.LanguageModel, "forward", scaled(2)),
    "LanguageModel.__init__": lambda p: p.setattr(mt.LanguageModel, "__init__", with_a_hook),
    "OwnNorm.forward": lambda p: p.setattr(nn, "RMSNorm", OwnNorm),
    "ACTIVATIONS['silu']": lambda p: p.setitem(nn.rules.ACTIVATIONS, "silu", nn.activations.gelu),
}


@pytest.fixture(autouse=True)
def own_notes(monkeypatch):
    """The guard gives each of its notes once, and other tests look for them."""
    monkeypatch.setattr("minitransformer.kernels.guard.noted", set())


@pytest.mark.parametrize("name", PATCHES)
def test_a_run_says_when_it_is_opened_without_its_patch(tmp_path, monkeypatch, caplog, name):
    with monkeypatch.context() as patch:
        PATCHES[name](patch)
        assert run(*language_args(tmp_path, steps=1)) == 0
        mt.load(tmp_path / "run")
        assert WARNING not in caplog.text
    mt.load(tmp_path / "run")
    assert WARNING in caplog.messages[-1] and name in caplog.messages[-1]


def test_each_command_says_so_and_resuming_does_not_forget(tmp_path, monkeypatch, capsys, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(mt.LanguageModel, "forward", scaled(2))
        assert run(*language_args(tmp_path, steps=1)) == 0
        patch.setattr(mt.LanguageModel, "forward", scaled(3))
        mt.load(tmp_path / "run")
    assert run(*language_args(tmp_path, steps=2), "--resume") == 0
    assert WARNING in capsys.readouterr().err
    assert run("score", tmp_path / "run", "--text", tmp_path / "text", *CPU) == 0
    assert run("export", tmp_path / "run", "--out", tmp_path / "out") == 0
    assert run("info", tmp_path / "run") == 0
    assert caplog.text.count(WARNING) == 4
    assert "changed_code models.language.LanguageModel.forward\n" in capsys.readouterr().out


def test_a_patch_that_comes_with_resuming_is_recorded(tmp_path, monkeypatch, capsys):
    assert run(*language_args(tmp_path, steps=1)) == 0
    monkeypatch.setattr(mt.LanguageModel, "forward", scaled(2))
    for steps, is_recorded in ((1, False), (2, True)):
        assert run(*language_args(tmp_path, steps=steps), "--resume") == 0
        assert WARNING in capsys.readouterr().err
        assert bool(Folder(tmp_path / "run").read_run().changed_code) == is_recorded


def test_an_edited_file_is_recorded(tmp_path, caplog):
    package = shutil.copytree(ROOT / "minitransformer", tmp_path / "minitransformer")
    with open(package / "nn/masks.py", "a") as file:
        file.write("EDITED = True\n")
    assert spawn(command(*language_args(tmp_path, steps=1)), cwd=tmp_path).returncode == 0
    mt.load(tmp_path / "run")
    assert WARNING in caplog.text and "nn/masks.py" in caplog.text


def test_a_model_that_stores_a_loss_on_itself_trains_as_with_one_worker(
    tmp_path, monkeypatch, capsys
):
    def forward(self, ids):
        logits = FORWARD(self, ids)
        self.auxiliary = (logits * logits).mean()
        return logits

    monkeypatch.setattr(mt.LanguageModel, "forward", forward)
    monkeypatch.setattr(mt.LanguageModel, "loss", lambda self, *x: LOSS(self, *x) + self.auxiliary)
    assert run(*language_args(tmp_path, "one", split=2)) == 0
    assert run(*language_args(tmp_path, workers=2)) == 0
    assert "stores auxiliary on itself" in capsys.readouterr().err
    assert outcome(tmp_path / "run") == outcome(tmp_path / "one")


def test_a_patched_model_that_stores_nothing_keeps_its_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(mt.LanguageModel, "forward", scaled(2))
    assert run(*language_args(tmp_path, steps=1, workers=2)) == 0
    assert Folder(tmp_path / "run").read_run().training.workers == 2


def test_a_loss_that_is_stored_elsewhere_names_one_worker(tmp_path, monkeypatch, capsys):
    stored, lock = [], threading.Lock()

    def loss(self, *args):
        if threading.current_thread() is threading.main_thread():
            return LOSS(self, *args)
        with lock:  # one worker is done with its graph before the other takes it up
            if not stored:
                stored.append(LOSS(self, *args))
                stored[0].backward()
        return stored[0]

    monkeypatch.setattr(mt.LanguageModel, "loss", loss)
    assert "--workers 1" in refusal(capsys, *language_args(tmp_path, workers=2))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_buffers_are_saved_resumed_and_handed_on(tmp_path, monkeypatch, precision):
    def build(self, config):
        BUILD(self, config)
        self.register_buffer("calls", np.array(0))
        self.norm.register_buffer("mask", np.array([0, -np.inf], np.float32))
        self.register_buffer("scratch", np.zeros(2), persistent=False)

    def loss(self, *args):
        self.calls.data += self.training
        return LOSS(self, *args)

    monkeypatch.setattr(mt.LanguageModel, "__init__", build)
    monkeypatch.setattr(mt.LanguageModel, "loss", loss)
    given = {"workers": 2, "valid_every": 2, "average": 2, "cosine_end": 4, "precision": precision}
    assert run(*language_args(tmp_path, "whole", steps=4, **given)) == 0
    for steps in (2, 4):
        assert run(*language_args(tmp_path, steps=steps, **given), "--resume") == 0
    assert outcome(tmp_path / "run")[:2] == outcome(tmp_path / "whole")[:2]
    tune = ["--init", tmp_path / "run", "--text", tmp_path / "text", "--steps", 1, "--workers", 1]
    assert run("train", "--out", tmp_path / "tuned", *tune, *CPU) == 0
    state = mt.load(tmp_path / "tuned").model.state_dict()
    assert (state["calls"], state["norm.mask"].tolist()) == (4 * 2 + 1, [0, -np.inf])
