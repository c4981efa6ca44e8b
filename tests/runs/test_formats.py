"""What earlier releases and other programs saved still opens."""

import shutil

import ml_dtypes
import pytest
import safetensors.numpy

import minitransformer as mt
from minitransformer.runs.folder import Folder

from ..helpers import ROOT, command, run, spawn
from ..run_folders import CPU, SAVED


def test_bfloat16_weights_load_from_a_file(tmp_path):
    path = shutil.copytree(SAVED, tmp_path / "run") / "model.safetensors"
    weights = {
        k: x.astype(ml_dtypes.bfloat16) for k, x in safetensors.numpy.load_file(path).items()
    }
    safetensors.numpy.save_file(weights, path)
    done = spawn(command("translate", path.parent, *CPU), input=b"drei\n")
    assert done.stdout == b"three\n"


def test_a_saved_language_model_of_format_2_opens_and_resumes(tmp_path):
    """Every later release must pass this on the same files."""
    shutil.copytree(ROOT / "tests/saved/format-2/language", tmp_path / "run")
    assert mt.load(tmp_path / "run").generate(["zwöl"], 1, temperature=0) == ["f"]
    text = ("--text", SAVED.with_name("pairs.tsv"))
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 202, *text, *CPU) == 0


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_each_released_format_opens_and_resumes(tmp_path, version):
    """Every later release must pass this on the same files."""
    shutil.copytree(ROOT / f"tests/saved/format-{version}/run", tmp_path / "run")
    shutil.copy(ROOT / "tests/saved/format-1/pairs.tsv", tmp_path)
    assert mt.load(tmp_path / "run").translate(["drei fünf", "zwölf eins acht"]) == [
        "three five",
        "twelve one eight",
    ]
    last = Folder(tmp_path / "run").read_metrics()[-1]
    args = ["--out", tmp_path / "run", "--pairs", tmp_path / "pairs.tsv", "--device", "cpu"]
    assert run("train", *args, "--resume", "--steps", last["step"] + 2) == 0
    assert Folder(tmp_path / "run").read_metrics()[-1]["loss"] < last["loss"] + 0.3
    resumed = Folder(tmp_path / "run").read_run().training
    assert (resumed.cooldown, resumed.optimizer) == (None, "adam")  # not a new run's defaults
