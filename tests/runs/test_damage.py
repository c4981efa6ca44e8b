"""A run folder that is damaged, or is another run's, is refused by name."""

import json
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy

import minitransformer as mt
from minitransformer.runs import files

from ..helpers import ROOT, refusal, run, train_args, write_corpus
from ..run_folders import CPU, SAVED, contents, language_args


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    ("section", "change"), [("model", {"heads": 4}), ("training", {"warmup": 7})]
)
def test_an_edited_config_is_refused(tmp_path, version, section, change):
    folder = shutil.copytree(ROOT / f"tests/saved/format-{version}/run", tmp_path / "run")
    content = json.loads((folder / "config.json").read_text())
    content["training"]["pairs"] = "moved.tsv"
    (folder / "config.json").write_text(json.dumps(content, sort_keys=True))
    assert mt.load(folder)
    content[section] |= change
    (folder / "config.json").write_text(json.dumps(content))
    with pytest.raises(mt.InputError, match=r"config\.json was edited"):
        mt.load(folder)


@pytest.mark.parametrize("kind", ["model.safetensors", "checkpoints/*", "snapshots/*"])
def test_one_flipped_byte_is_refused_by_name(tmp_path, capsys, kind):
    assert run(*train_args(tmp_path, steps=2, valid_every=2)) == 0
    (path,) = (tmp_path / "run").glob(kind)
    data = bytearray(path.read_bytes())
    data[-40] ^= 1
    path.write_bytes(data)
    args = (
        ["translate", tmp_path / "run"] if "*" not in kind else [*train_args(tmp_path), "--resume"]
    )
    assert f"{path} is damaged" in refusal(capsys, *args)


def spoil(path, part, value):
    """Write `value` into the first array whose name has `part`, and return that name."""
    about, arrays = files.read_about(path), safetensors.numpy.load_file(path)
    name = min(name for name in arrays if part in name)
    arrays[name][...] = value
    about.pop("sha256", None)
    safetensors.numpy.save_file(arrays, path, {"minitransformer": json.dumps(about)})
    return name


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("model", ["run", "exported"])
def test_a_weight_that_is_not_finite_is_named(tmp_path, capsys, model, value):
    assert run(*language_args(tmp_path, steps=1)) == 0
    assert run("export", tmp_path / "run", "--out", tmp_path / "exported") == 0
    name = spoil(tmp_path / model / "model.safetensors", "norm", value)
    text = ("--text", tmp_path / "text", *CPU)
    for args in (["score"], ["train", "--out", tmp_path / "new", "--init"]):
        assert f"{name} is not finite" in refusal(capsys, *args, tmp_path / model, *text)


def test_weights_that_overflow_get_no_score_and_the_rate_is_not_blamed(tmp_path, capsys):
    assert run(*language_args(tmp_path, steps=1)) == 0
    spoil(tmp_path / "run/model.safetensors", "norm1", 3e38)
    given = (tmp_path / "run", "--text", tmp_path / "text", *CPU)
    assert "outputs are not finite" in refusal(capsys, "score", *given)
    error = refusal(capsys, "train", "--out", tmp_path / "new", "--init", *given)
    assert "before any update" in error and "--lr" not in error


def test_a_nan_in_a_checkpoint_with_no_checksum_is_named(tmp_path, capsys):
    folder = shutil.copytree(SAVED, tmp_path / "run")
    name = spoil(folder / "checkpoints/step-00000900.safetensors", "square/", np.nan)
    assert f"{name} is not finite" in refusal(capsys, "train", "--out", folder, "--resume", *CPU)


def test_a_published_models_folder_is_no_place_for_a_run(tmp_path, capsys):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.json").write_text('{"model_type": "gpt2"}')
    assert "Hugging Face's layout" in refusal(capsys, *train_args(tmp_path))
    assert list(contents(tmp_path / "run")) == [tmp_path / "run/config.json"]


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


def edit_config(folder, **changes):
    path = folder / "run/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


LAST = "checkpoints/step-00000004.safetensors"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: truncate(d / "run" / LAST), "truncated.*remove it to resume from step 2"),
        (lambda d: shutil.copy(d / "other" / LAST, d / "run" / LAST), "not one of this run's"),
        (lambda d: truncate(d / "run/tokenizer.model"), "tokenizer.model is truncated"),
        (lambda d: truncate(d / "run/config.json"), "config.json is damaged"),
        (lambda d: edit_config(d, format_version=99), "format version 99.*upgrade"),
        (lambda d: write_corpus(d, seed=1), "data has changed"),
        (lambda d: shutil.rmtree(d / "run/checkpoints"), "no checkpoint left"),
    ],
)
def test_damage_is_named_and_nothing_is_touched(started, capsys, damage, message):
    damage(started)
    before = contents(started)
    error = refusal(capsys, *train_args(started), "--resume")
    assert re.search(message, error)
    assert contents(started) == before


def test_other_refusals_touch_nothing(started, capsys):
    before, args = contents(started), train_args(started)
    assert "already holds a run" in refusal(capsys, *args)
    assert "dropout = 0.3: the run was started with 0.1" in refusal(
        capsys, *args, "--resume", "--dropout", 0.3
    )
    assert "holds other files" in refusal(capsys, *train_args(started, out="."))
    with files.locked(started / "run/.lock"):
        assert "another trainer" in refusal(capsys, *args, "--resume")
    assert contents(started) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: truncate(d / "run/model.safetensors"), "truncated"),
        (lambda d: (d / "run/model.safetensors").unlink(), "is missing"),
        (lambda d: shutil.copy(d / "other/model.safetensors", d / "run"), "another run"),
        (lambda d: shutil.copy(d / "run" / LAST, d / "run/model.safetensors"), "does not fit"),
        (lambda d: (d / "run/config.json").write_text('{"layers": 2}'), "not ours"),
        (lambda d: shutil.rmtree(d / "run"), "not a run folder"),
    ],
)
def test_load_names_damage(started, damage, message):
    damage(started)
    with pytest.raises(mt.InputError, match=message):
        mt.load(started / "run")
