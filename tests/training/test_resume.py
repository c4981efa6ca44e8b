"""A resumed run ends as one that never stopped."""

import shutil
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn

from ..helpers import run, train_args
from ..run_folders import outcome


@pytest.mark.parametrize("extra", [{}, {"precision": "fp16"}, {"valid_every": 3}], ids=str)
def test_four_steps_then_four_more_equal_eight(tmp_path, extra):
    assert run(*train_args(tmp_path, "whole", workers=2, batch_tokens=400, **extra)) == 0
    assert run(*train_args(tmp_path, steps=4, workers=2, batch_tokens=400, **extra)) == 0
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 8, "--device", "cpu") == 0
    resumed, whole = outcome(tmp_path / "run"), outcome(tmp_path / "whole")
    assert resumed[:2] == whole[:2]
    assert resumed[2][-1]["epoch"] > 1  # so the order was shuffled again on the way


def test_resuming_a_finished_run_says_so_and_keeps_its_model(started, capsys):
    before = outcome(started / "run")
    assert run(*train_args(started, steps=2), "--resume") == 0
    assert "already at step 4" in capsys.readouterr().err
    assert outcome(started / "run") == before


def test_a_gpu_run_opens_and_resumes_with_no_cupy(tmp_path, simulator, monkeypatch):
    assert run(*train_args(tmp_path, device="cuda", steps=3, precision="fp16")) == 0
    lines = ["eins zwei", "zwölf"]
    on_gpu = mt.load(tmp_path / "run", "cuda").translate(lines)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert mt.load(tmp_path / "run").translate(lines) == on_gpu
    assert run(*train_args(tmp_path, steps=4), "--resume") == 0


def test_resuming_goes_on_without_lost_snapshots(tmp_path, capsys):
    assert run(*train_args(tmp_path, steps=4, valid_every=2)) == 0
    shutil.rmtree(tmp_path / "run/snapshots")
    assert run(*train_args(tmp_path, valid_every=2), "--resume") == 0
    assert "snapshots of step(s) 2, 4 are missing" in capsys.readouterr().err


def test_a_run_with_frozen_and_unused_parameters_resumes(tmp_path, monkeypatch):
    build = mt.Transformer.__init__

    def with_extras(self, config):
        build(self, config)
        self.spare, self.encoder.norm.weight.requires_grad = nn.Linear(2, 2), False

    monkeypatch.setattr(mt.Transformer, "__init__", with_extras)
    assert run(*train_args(tmp_path, "whole")) == run(*train_args(tmp_path, steps=3)) == 0
    assert run(*train_args(tmp_path), "--resume") == 0
    resumed, whole = (mt.load(tmp_path / name).model.state_dict() for name in ("run", "whole"))
    assert all(np.array_equal(x, whole[name]) for name, x in resumed.items())
    assert (whole["encoder.norm.weight"] == 1).all() and whole["encoder.norm.bias"].any()
