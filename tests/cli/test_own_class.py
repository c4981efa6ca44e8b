"""--model FILE.py:CLASS, on every command that opens a run."""

import pytest

from minitransformer.runs.folder import Folder

from ..helpers import refusal, run, train_args
from ..run_folders import CPU, language_args, outcome

SOURCE = """
import numpy as np
import minitransformer as mt

class Gained(mt.Transformer):
    def __init__(self, config):
        super().__init__(config)
        self.gain = mt.nn.Parameter(np.full(1, 2.0))

    def encode(self, src_ids):
        return super().encode(src_ids) * self.gain

class Cold(mt.LanguageModel):
    def forward(self, ids):
        return super().forward(ids) * 2
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return lambda name: ("--model", f"{tmp_path / 'mine.py'}:{name}")


def test_a_translator_trains_resumes_and_opens_only_with_its_class(tmp_path, capsys, mine):
    options = {"valid_every": 2, "cooldown_end": 4, "workers": 2}
    assert run(*train_args(tmp_path, "whole", steps=4, **options), *mine("Gained")) == 0
    assert run(*train_args(tmp_path, steps=2, **options), *mine("Gained")) == 0
    out, src, tgt = tmp_path / "run", tmp_path / "train.de", tmp_path / "train.en"
    (one := tmp_path / "one").write_text("eins\n")
    for args in [
        ("train", "--out", out, "--resume", "--steps", 4, *CPU),
        ("translate", out, "--input", one, *CPU),
        ("evaluate", out, "--src", one, "--ref", one, *CPU),
        ("score", out, "--src", src, "--tgt", tgt, *CPU),
        ("export", out, "--out", tmp_path / "export"),
        ("plot", "attention", out, "--text", "eins", "--out", tmp_path / "a.png", *CPU),
    ]:
        assert "--model FILE.py:Gained" in refusal(capsys, *args)
        assert run(*args, *mine("Gained")) == 0
        assert "other code" not in capsys.readouterr().err
    assert outcome(out) == outcome(tmp_path / "whole")
    assert "mine" not in Folder(out).config.read_text()
    for flag in ((), mine("Gained")):
        assert run("info", out, *flag) == 0
        assert {"model Gained", "gain 1"} <= set(capsys.readouterr().out.splitlines())
    assert "subclass of Transformer, not Cold" in refusal(capsys, "info", out, *mine("Cold"))


def test_a_subclass_starts_from_built_in_weights_and_draws_its_own(started, capsys, mine):
    shape = dict.fromkeys(["vocab_size", "encoder_layers", "decoder_layers"])
    args = train_args(started, "tuned", init=started / "run", steps=1, **shape)
    assert run(*args, *mine("Gained")) == 0
    assert "not in --init, and start anew, such as gain" in capsys.readouterr().err
    resume = ("train", "--out", started / "run", "--resume", *mine("Gained"))
    assert "started with Transformer" in refusal(capsys, *resume)


def test_a_language_model_generates_and_is_not_exported_as_a_built_in_one(tmp_path, capsys, mine):
    assert run(*language_args(tmp_path), *mine("Cold")) == 0
    capsys.readouterr()
    options = ("--samples", 3, "--seed", 1, "--max-new-tokens", 30, *CPU)
    assert run("generate", tmp_path / "run", *mine("Cold"), *options) == 0
    assert len(set(capsys.readouterr().out.splitlines())) == 3
    export = ("export", tmp_path / "run", "--out", tmp_path / "export", *mine("Cold"))
    assert "a forward of its own" in refusal(capsys, *export)


def test_a_bad_model_flag_is_named(tmp_path, capsys, mine):
    args = language_args(tmp_path)
    assert "FILE.py:CLASS" in refusal(capsys, *args, "--model", "mine")
    assert "none.py is missing" in refusal(capsys, *args, "--model", "none.py:A")
    assert "named np" in refusal(capsys, *args, *mine("np"))
    assert "subclass of LanguageModel" in refusal(capsys, *args, *mine("Gained"))
    assert not (tmp_path / "run").exists()
