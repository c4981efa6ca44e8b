import re

import numpy as np
import pytest

from minitransformer.data import copy_task
from minitransformer.runs.folder import Folder
from minitransformer.support.slots import offered

from ..helpers import flags, refusal, run
from ..run_folders import feed, translated


@pytest.mark.parametrize("reverse", [False, True])
def test_copy_learns_and_leaves_an_ordinary_run(tmp_path, capsys, monkeypatch, reverse):
    options = ["--reverse"] * reverse
    assert run("copy", "--out", tmp_path / "run", "--device", "cpu", *options) == 0
    out, err = capsys.readouterr()
    assert int(re.search(r"(\d+) of 1000", out)[1]) >= 995
    assert "\r" not in err and len(err.splitlines()) < 8  # no progress bar in a log
    found = translated(capsys, monkeypatch, "3 1 4 1 5\n", folder=tmp_path / "run")
    assert found == ["5 1 4 1 3" if reverse else "3 1 4 1 5"]
    feed(monkeypatch, "3\nthree\n")
    assert "line 2: a copy model reads only digits" in refusal(
        capsys, "translate", tmp_path / "run"
    )


def test_a_short_copy_training_on_the_device(plain_device, tmp_path):
    assert (
        run("copy", "--out", tmp_path, "--device", plain_device, "--steps", 40, "--d-model", 16)
        == 0
    )
    metrics = Folder(tmp_path).read_metrics()
    assert metrics[-1]["loss"] < 0.85 * metrics[0]["loss"]


@pytest.mark.simulated
def test_copy_takes_the_same_steps_as_the_rules_on_the_cpu(device, tmp_path, monkeypatch):
    draw = copy_task.draw  # the simulator takes half a minute over the usual 1,200 test sequences
    monkeypatch.setattr(copy_task, "draw", lambda count, *args: draw(min(count, 64), *args))

    def losses(name, *options):
        size = flags(steps=8, batch_sentences=8, d_model=16, d_ff=16, log_every=1, split=1)
        assert run("copy", "--out", tmp_path / name, *size, *options) == 0
        return [line["loss"] for line in Folder(tmp_path / name).read_metrics()]

    flag = "--kernels" if offered.get() else "--no-kernels"
    expected = losses("expected", "--device", "cpu", "--no-kernels")
    assert len(expected) == 8
    np.testing.assert_allclose(losses("found", "--device", device, flag), expected, rtol=1e-4)
