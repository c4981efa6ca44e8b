"""What earlier releases and other programs saved still opens."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import minitransformer as mt
from minitransformer.runs.folder import Folder

from ..helpers import ROOT, command, run, spawn
from ..run_folders import CPU, SAVED
from ..training import released_program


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


@pytest.mark.parametrize("version", [1, 2, 3, 4, 5])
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
    assert not resumed.cooldown and resumed.optimizer == "adam"  # not a new run's defaults
    assert json.loads((tmp_path / "run/config.json").read_text())["format_version"] == 5
    saved = ROOT / f"tests/saved/format-{version}/run/model.safetensors"
    earlier = min((tmp_path / "run").glob("model*"))  # model-step-900, unless it is still the best
    np.testing.assert_equal(*map(safetensors.numpy.load_file, (earlier, saved)))


@pytest.mark.parametrize(
    "name", ["format-1/run", "format-2/language", "format-3/run", "format-4/run", "format-5/run"]
)
def test_a_run_of_unchanged_code_opens_quietly_in_a_release_with_other_source(name, caplog):
    assert Folder(ROOT / "tests/saved" / name).read_run().changed_code == {}
    assert mt.load(ROOT / "tests/saved" / name) and not caplog.records


def test_info_finds_an_older_models_scores_in_the_metrics(capsys):
    assert run("info", ROOT / "tests/saved/format-2/language") == 0
    assert "\nstep 200\nvalid_loss 0.8995963022218528\n" in capsys.readouterr().out


def test_a_run_of_format_2_whose_files_were_joined_in_mid_line_resumes(tmp_path):
    shutil.copytree(ROOT / "tests/saved/format-2/language", tmp_path / "run")
    text = SAVED.with_name("pairs.tsv").read_bytes()
    (tmp_path / "a").write_bytes(text[:3])
    (tmp_path / "b").write_bytes(text[3:])
    files = ("--text", tmp_path / "a", "--text", tmp_path / "b")
    for steps in (201, 202):
        assert (
            run("train", "--out", tmp_path / "run", "--resume", "--steps", steps, *files, *CPU) == 0
        )


def test_a_programs_run_of_format_4_resumes_with_the_attributes_that_it_holds(tmp_path):
    """It was stopped at step 3, and holds a helper object, a Counter and a set."""
    shutil.copytree(ROOT / "tests/saved/format-4/own", tmp_path / "run")
    resumed = released_program.train(tmp_path / "run", 6, resume=True)
    whole = released_program.train(None, 6)
    assert resumed.counts == whole.counts and resumed.seen == whole.seen
    assert resumed.past == whole.past and resumed.gain == whole.gain
    np.testing.assert_allclose(resumed.helper.recent, whole.helper.recent, 1e-5)
    np.testing.assert_allclose(resumed.layer.weight.data, whole.layer.weight.data, 1e-5)
