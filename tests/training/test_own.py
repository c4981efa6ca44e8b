"""`mt.train`: a program's own model, task and optimizer in the one loop."""

import os
import signal
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import explain, nn, optim
from minitransformer.nn import functional as F
from minitransformer.runs.folder import Folder

from ..helpers import assert_close, refusal, run, spawn
from ..optim.test_subclass import Untidy
from ..run_folders import contents, outcome, posix_only


class Net(nn.Module):
    """It has dropout, and a buffer that training changes."""

    def __init__(self, width=8):
        self.layers = nn.Sequential(nn.Linear(2, width), nn.Dropout(0.2), nn.Linear(width, 1))
        self.register_buffer("calls", np.zeros(1, np.float32))

    def forward(self, x):
        self.calls = self.calls + float(self.training)
        weight = self.layers[0].weight
        return self.layers(mt.tensor(x, dtype=weight.dtype, device=weight.device))


def batch(step):
    x = np.random.default_rng(step).normal(size=(8, 2))
    return F.dropout(mt.tensor(x), 0.1).numpy(), x.sum(axis=1, keepdims=True)


def loss(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def validate(model):
    return {"loss": loss(model, batch(0)), "luck": 7}


def train(out, steps=12, batch=batch, **options):
    mt.manual_seed(0)
    model = Net()
    options = {"validate": validate, "valid_every": 4, "save_every": 3, "log_every": 1} | options
    optimizer = Untidy(model.parameters(), lambda step: 0.1 / step)
    return model, mt.train(model, batch, loss, out, steps, optimizer, **options)


def test_it_takes_the_steps_that_a_plain_loop_takes(tmp_path, plain_device):
    ours, plain = Net(), Net()
    plain.load_state_dict(ours.state_dict())
    for model in (ours, plain):
        model.layers[1].p = 0.0

    def rows(step):
        return np.full((1, 2), step / 10), np.ones((1, 1))

    history = mt.train(ours, rows, loss, tmp_path / "run", 5, log_every=1, device=plain_device)
    adam, losses = optim.AdamW(plain.parameters(), 1e-3), []
    for step in range(1, 6):
        adam.zero_grad()
        losses.append(loss(plain, rows(step)))
        losses[-1].backward()
        adam.step()
    assert_close([row["loss"] for row in history], mt.stack(losses))
    for name, x in plain.state_dict().items():
        assert_close(ours.state_dict()[name], x)
    assert set(history[-1]) == {"step", "loss", "lr", "seconds"}


def test_the_model_ends_with_the_weights_that_validated_best(tmp_path):
    seen = []

    def scripted(model):
        assert not model.training and not model(np.ones((1, 2))).requires_grad
        seen.append(model.state_dict())
        return {"loss": [2.0, 1.0, 3.0][len(seen) - 1], "luck": 7}

    model, history = train(tmp_path, validate=scripted)
    assert [row["valid_luck"] for row in history if "valid_loss" in row] == [7] * 3
    assert model.training and model.calls.item() == 8
    for kept in (model, mt.load(tmp_path, model=Net), mt.load(tmp_path, model=Net())):
        for name, x in kept.state_dict().items():
            np.testing.assert_array_equal(x, seen[1][name])


@pytest.mark.parametrize("options", [{}, {"validate": None}, {"precision": "bf16"}], ids=str)
def test_a_run_that_crashes_resumes_bit_for_bit(tmp_path, options):
    whole, _ = train(tmp_path / "whole", **options)
    with pytest.raises(ZeroDivisionError):
        train(tmp_path / "cut", batch=lambda step: batch(step + 0 // (step - 8)), **options)
    model, _ = train(tmp_path / "cut", resume=True, **options)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        assert ours.dtype == np.float32 and ours.numpy().tobytes() == theirs.numpy().tobytes()


def test_with_no_validation_it_saves_only_when_asked(tmp_path):
    train(tmp_path, validate=None, save_every=5, keep_checkpoints=9)
    assert Folder(tmp_path).steps_of("checkpoints") == [5, 10, 12]


@posix_only
def test_a_run_survives_a_kill_and_ctrl_c(tmp_path):
    program = "import os, sys; from tests.training.test_own import batch, train\n"
    program += "train(sys.argv[1], batch=lambda s: os.kill(os.getpid(), 9) if s == 5 else batch(s))"
    assert spawn([sys.executable, "-c", program, tmp_path / "cut"]).returncode == -9

    def interrupting(step):
        if step == 10:
            os.kill(os.getpid(), signal.SIGINT)
        return batch(step)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", batch=interrupting, resume=True)
    train(tmp_path / "cut", resume=True)
    train(tmp_path / "whole")
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")


def test_info_and_plot_need_no_class_and_the_rest_name_it(tmp_path, capsys):
    _, history = train(out := tmp_path / "run")
    capsys.readouterr()
    assert run("info", out) == 0
    facts = dict(line.split(" ", 1) for line in capsys.readouterr().out.splitlines())
    assert (facts["model"], facts["optimizer"], facts["parameters"]) == ("Net", "Untidy", "33")
    assert facts["valid_luck"] == "7.0"
    losses, score, _ = explain.plot_training(out, history).axes
    assert len(losses.lines) == 4 and score.get_ylabel() == "luck"
    assert "Net" in refusal(capsys, "generate", out)
    assert "mt.train" in refusal(capsys, "train", "--out", out, "--resume")
    with pytest.raises(mt.InputError, match="your own class Net"):
        mt.load(out)
    with pytest.raises(mt.InputError, match="does not fit the model that was given"):
        mt.load(out, model=Net(3))


def test_resuming_refuses_a_change_and_touches_nothing(tmp_path):
    model, _ = train(tmp_path, 4)
    before = contents(tmp_path)
    for cause, call in {
        "resume=True": lambda: train(tmp_path),
        "seed = 2": lambda: train(tmp_path, resume=True, seed=2),
        "validates = False": lambda: train(tmp_path, resume=True, validate=None),
        "optimizer = 'AdamW'": lambda: mt.train(
            model, batch, loss, tmp_path, validate=validate, resume=True, valid_every=4
        ),
    }.items():
        with pytest.raises(mt.InputError, match=cause):
            call()
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"loss": lambda model, batch: 1.0}, "scalar Tensor, not float"),
        ({"loss": lambda model, batch: model(batch[0])}, r"not shape \(8, 1\)"),
        ({"loss": lambda model, batch: loss(model, batch).detach()}, "does not depend"),
        ({"loss": lambda model, batch: loss(model, batch) * np.nan}, "not finite"),
        ({"validate": lambda model: 1.0}, 'a dict with "loss"'),
        ({"validate": lambda model: {"loss": "low"}}, "must give numbers"),
        ({"optimizer": optim.SGD(Net().parameters(), 0.1)}, "not the model's"),
        ({"batch": [1, 2]}, "must be functions"),
        ({"valid_evry": 2}, "the nearest is 'valid_every'"),
        ({"steps": 0}, "steps must be at least 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, changes, cause):
    arguments = {"batch": batch, "loss": loss, "out": tmp_path, "steps": 1} | changes
    with pytest.raises(mt.InputError, match=cause):
        mt.train(Net(), **arguments)


def test_a_run_that_failed_before_its_first_checkpoint_can_start_again(tmp_path):
    with pytest.raises(mt.InputError):
        mt.train(Net(), batch, lambda model, batch: 1.0, tmp_path, 2)
    assert mt.train(Net(3), batch, loss, tmp_path, 2, seed=5)[-1]["step"] == 2
