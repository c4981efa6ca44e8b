"""Pairs for a language model, pairs by characters, and the score that chooses the model."""

import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.nn import functional as F
from minitransformer.runs.folder import Folder

from ..helpers import SMALL, assert_close, flags, padded_ids, refusal, run, small_model, train_args
from ..run_folders import CPU, language_args, outcome


def test_only_counted_targets_are_in_the_loss(device):
    model = mt.LanguageModel(mt.Config.preset("gpt", **SMALL, vocab_size=11)).to(device)
    ids, targets = padded_ids([4, 4]), padded_ids([4, 4], 1)
    counted = np.array([[0, 0, 1, 1], [0, 1, 0, 0]], bool)
    expected = F.cross_entropy(model(ids), np.where(counted, targets, -100))
    assert_close(model.loss(ids, targets, counted=counted), expected)
    with pytest.raises(mt.InputError, match="False everywhere"):
        model.loss(ids, targets, counted=counted & False)


def test_a_language_model_learns_answers_stops_after_them_and_resumes(tmp_path, capsys):
    assert run(*language_args(tmp_path, "base")) == 0
    (pairs := tmp_path / "pairs.tsv").write_text("eins =\tone\nzwei =\ttwo\n" + "e" * 17 + "\tn\n")
    args = ["train", "--init", tmp_path / "base", "--pairs", pairs, "--valid-pairs", pairs, *CPU]
    args += flags(lr=0.03, cosine_end=40, valid_every=20, workers=2, split=2, select="exact")
    assert run(*args, "--out", tmp_path / "whole", "--steps", 40) == 0
    assert "dropped 1 training pair(s) of over 16 tokens" in capsys.readouterr().err
    mt.load(tmp_path / "whole").save(tmp_path / "saved")
    for name in ("whole", "saved"):
        assert mt.load(tmp_path / name).generate(["eins =", "zwei ="], 9, 0) == ["one", "two"]
    last = Folder(tmp_path / "whole").read_metrics()[-1]
    assert last["valid_exact"] == 100 and last["tokens"] == 40 * len("one\ntwo\n")

    assert run(*args, "--out", tmp_path / "cut", "--steps", 20) == 0
    assert run("train", "--out", tmp_path / "cut", "--resume", "--steps", 40, *CPU) == 0
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")
    pairs.write_text("eins\t?\n")
    assert "never saw the character '?'" in refusal(capsys, *args, "--out", tmp_path / "other")


def test_characters_need_no_extra(tmp_path, monkeypatch):
    for name in ("sentencepiece", "sacrebleu", "tokenizers"):
        monkeypatch.setitem(sys.modules, name, None)
    (pairs := tmp_path / "pairs.tsv").write_text("1+1\t2\n9+3\t12\na b\tb a\n")
    changes = {"src": None, "tgt": None, "vocab_size": None, "pairs": pairs, "valid_pairs": pairs}
    assert run(*train_args(tmp_path, tokenizer="char", steps=80, lr=0.02, **changes)) == 0
    assert mt.load(tmp_path / "run").translate(["9+3", "a b"]) == ["12", "b a"]
    assert set(Folder(tmp_path / "run").about_model()["scores"]) == {
        "loss",
        "exact",
        "cross_entropy",
    }


@pytest.mark.parametrize(("select", "step"), [("loss", 1), ("bleu", 2), ("exact", 3)])
def test_select_says_which_score_chooses(tmp_path, monkeypatch, select, step):
    rows = iter([(1.0, 5, 5), (2.0, 9, 5), (3.0, 5, 9)])
    scores = lambda *_: dict(zip(["loss", "bleu", "exact"], next(rows), strict=True))  # noqa: E731
    monkeypatch.setattr("minitransformer.training.commands.text_tasks.Translation.validate", scores)
    assert run(*train_args(tmp_path, steps=3, valid_every=1, average=1, select=select)) == 0
    assert Folder(tmp_path / "run").about_model()["source"] == f"step {step}"


def test_flags_that_would_do_nothing_are_refused(tmp_path, capsys):
    assert "--chat needs --init" in refusal(capsys, *train_args(tmp_path), "--chat")
    assert "--vocab-size" in refusal(capsys, *train_args(tmp_path, tokenizer="char"))
    assert "--select" in refusal(capsys, *language_args(tmp_path, select="exact"))


def test_with_no_positions_the_encoder_cannot_tell_the_order():
    model = small_model(positions="none")
    assert_close(model.encode([[3, 4, 5]])[:, ::-1], model.encode([[5, 4, 3]]))
    config = mt.Config.preset("gpt", **SMALL | {"decoder_layers": 1}, positions="none")
    model = mt.LanguageModel(config)
    assert_close(model([[3, 4, 5]])[:, -1], model([[4, 3, 5]])[:, -1])
