import json
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.runs.folder import Folder

from ..helpers import number_pairs, refusal, run, train_args, write_corpus
from ..run_folders import CPU, language_args, translated


def test_train_writes_a_run_folder(tmp_path, capsys):
    valid = write_corpus(tmp_path, 10, 1, "valid")
    valid[0].write_text(valid[0].read_text("utf-8").replace("eins", "Ω"), "utf-8")
    assert (
        run(*train_args(tmp_path, steps=None, epochs=2, valid_src=valid[0], valid_tgt=valid[1]))
        == 0
    )
    out, notes = capsys.readouterr()
    assert not out and "the first pair: {!r} -> {!r}".format(*number_pairs(120)[0]) in notes
    config = json.loads((tmp_path / "run/config.json").read_text())
    assert (config["format_version"], config["model"]["d_model"], config["training"]["split"]) == (
        5,
        16,
        1,
    )
    tokenizer, last = (
        mt.load(tmp_path / "run").tokenizer,
        Folder(tmp_path / "run").read_metrics()[-1],
    )
    targets = tokenizer.encode([tgt for _, tgt in number_pairs(120)])
    assert last["tokens"] == 2 * sum(len(ids) + 1 for ids in targets)
    assert last.keys() >= {"step", "loss", "lr", "seconds", "valid_loss", "valid_bleu"}
    assert 3 in tokenizer.encode(["Ω"])[0]  # the validation text taught it nothing


def test_text_with_no_spaces_is_learnt(tmp_path, capsys):
    rng, table = np.random.default_rng(0), str.maketrans("一二三四五", "いろはにほ")
    lines = ["".join(rng.choice(list("一二三四五"), rng.integers(1, 4))) for _ in range(300)]
    (tmp_path / "zh.tsv").write_text(
        "".join(f"{x}\t{x.translate(table)}\n" for x in lines), "utf-8"
    )
    settings = {
        "src": None,
        "tgt": None,
        "pairs": tmp_path / "zh.tsv",
        "vocab_size": 15,
        "dropout": 0,
    }
    assert (
        run(
            *train_args(
                tmp_path,
                **settings,
                steps=400,
                cooldown_start=200,
                cooldown_end=400,
                warmup=50,
                lr_factor=0.5,
                valid_every=400,
                d_model=32,
            )
        )
        == 0
    )
    assert "holding out 15 of the 300" in capsys.readouterr().err
    assert mt.load(tmp_path / "run").translate(["三一五"]) == ["はいほ"]


def test_flags_override_a_toml_file_which_overrides_the_preset(tmp_path):
    text = '\ufeffpreset = "base"\r\nepochs = 9\r\nlr-factor = 2\r\n'
    text += "[model]\r\nd_ff = 99\r\ndropout = 0.2"
    (tmp_path / "recipe.toml").write_bytes(text.encode())
    assert run(*train_args(tmp_path, config=tmp_path / "recipe.toml", steps=1)) == 0
    saved = Folder(tmp_path / "run").read_run()
    assert (saved.model.norm_first, saved.model.dropout, saved.model.d_ff) == (False, 0.2, 24)
    assert (saved.training.lr_factor, saved.training.steps, saved.training.epochs) == (2, 1, None)


@pytest.mark.parametrize(
    ("changes", "toml", "message"),
    [
        ({}, "dropuot = 0.1", "'dropuot'; the nearest is 'dropout'"),
        ({}, 'smoothing = "a lot"', "smoothing must be a number"),
        ({}, "steps = ", "not valid TOML"),
        ({"dropuot": 0.1}, "", "--dropout"),
        ({"heads": 3}, "", "must divide"),
        ({"steps": 0}, "", "steps must be at least 1"),
        ({"lr_factor": "nan"}, "", "must be finite"),
        ({"epochs": 2}, "", "either steps or epochs"),
        ({"preset": "smal"}, "", "nearest is 'small'"),
        ({"tgt": None}, "", "both --src and --tgt"),
        ({"src": "absent.de"}, "", "cannot read absent.de"),
        ({"vocab_size": 8}, "", "vocab_size must be at least"),
        ({"precision": "tf32"}, "", "needs an NVIDIA GPU"),
        ({"positions": "learned", "max_positions": 3}, "", "learned positions"),
        ({"device": "tpu"}, "", "unknown device"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(tmp_path, capsys, changes, toml, message):
    (tmp_path / "recipe.toml").write_text(toml)
    assert message in refusal(
        capsys, *train_args(tmp_path, config=tmp_path / "recipe.toml", **changes)
    )
    assert not (tmp_path / "run").exists()


def test_a_missing_extra_names_the_install_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    assert 'pip install ".[text]"' in refusal(capsys, *train_args(tmp_path))


def test_repeated_corpora_are_joined(tmp_path, capsys):
    src, tgt = write_corpus(tmp_path, 40, 1, "more")
    assert run(*train_args(tmp_path, steps=1), "--src", src, "--tgt", tgt) == 0
    assert "8 of the 160 pairs" in capsys.readouterr().err
    assert run("train", "--out", tmp_path / "run", "--resume", "--steps", 2, *CPU) == 0
    assert "equally often" in refusal(capsys, *train_args(tmp_path, "other"), "--src", src)


def test_an_empty_file_among_several_is_named(tmp_path, capsys):
    (empty := tmp_path / "empty").touch()
    assert run(*train_args(tmp_path, steps=1), "--src", empty, "--tgt", empty) == 0
    assert run(*language_args(tmp_path, "language", steps=1), "--text", empty) == 0
    assert capsys.readouterr().err.count(f"{empty} is empty") == 2


def test_a_nul_byte_is_named(tmp_path, capsys):
    error = refusal(capsys, *language_args(tmp_path, text="one\nt\0wo\n"))
    assert "line 2" in error and "NUL byte" in error


def test_huge_settings_work(tmp_path, capsys, monkeypatch):
    assert translated(capsys, monkeypatch, "drei", "--batch-tokens", 10**30) == ["three"]
    assert run(*train_args(tmp_path, steps=1, batch_tokens=10**30, max_length=10**30)) == 0
