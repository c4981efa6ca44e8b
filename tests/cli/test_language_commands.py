import numpy as np
import pytest
import torch

import minitransformer as mt

from ..helpers import assert_close, refusal, run
from ..run_folders import CPU, SAVED, TEXT, language_args


def printed(capsys, *line):
    capsys.readouterr()
    assert run(*line) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
def test_the_commands_on_a_trained_model(tmp_path, capsys, tokenizer):
    assert (
        run(*language_args(tmp_path, tokenizer=tokenizer, context=10**4)) == 0
    )  # longer than the text
    model, lines, loaded = tmp_path / "run", ["eins =", "", "zwölf"], mt.load(tmp_path / "run")
    (tmp_path / "lines").write_text("\n".join(lines) + "\n", "utf-8")
    expected, how = loaded.generate(lines, 30, seed=3), ["--max-new-tokens", 30, "--seed", 3, *CPU]
    assert printed(capsys, "generate", model, "--prompt", lines[0], *how) == expected[0]
    rows = printed(capsys, "generate", model, "--input", tmp_path / "lines", *how)
    assert rows == "".join(
        x.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r") + "\n" for x in expected
    )

    rows = printed(
        capsys, "score", model, "--text", tmp_path / "lines", "--per-line", *CPU
    ).splitlines()
    figures = dict(row.split() for row in rows[3:])
    assert rows[1] == "line 2 tokens 0"
    assert_close(float(figures["loss"]), -np.concatenate(loaded.score(lines)).mean())
    assert_close(np.log(float(figures["perplexity"])), float(figures["loss"]), 1e-4)

    facts = dict(row.split(" ", 1) for row in printed(capsys, "info", model).splitlines())
    assert (facts["kind"], facts["step"], facts["layers.*.linear1.weight"]) == (
        "language model",
        "8",
        "32x16",
    )
    assert run("plot", "training", model, "--out", tmp_path / "a.png") == 0
    assert (
        run("plot", "attention", model, "--text", "eins\nzwei", "--out", tmp_path / "b.svg", *CPU)
        == 0
    )
    assert "use generate" in refusal(capsys, "translate", model)

    transformers = pytest.importorskip("transformers")
    assert run("export", model, "--out", tmp_path / "out") == 0
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    (ids,) = loaded.tokenizer.encode([TEXT[:50]])
    assert theirs(TEXT[:50]).input_ids == ids and theirs.decode(ids) == TEXT[:50]
    logits = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")(
        torch.tensor([ids])
    ).logits
    assert_close(loaded.model([ids]), logits)
    assert mt.load(tmp_path / "out").generate(lines, 30, seed=3) == expected


def test_a_model_that_transformers_lacks_is_not_exported(tmp_path, capsys):
    assert run(*language_args(tmp_path, steps=1, norm="layer")) == 0
    assert "needs norm = 'rms'" in refusal(
        capsys, "export", tmp_path / "run", "--out", tmp_path / "out"
    )


def test_a_translator_is_scored_and_fine_tuned(tmp_path, capsys):
    loaded = mt.load(SAVED)
    right, wrong = loaded.score(["drei fünf", "eins"], ["three five", "two two two"])
    (best,) = loaded.n_best(["drei fünf"], 1, alpha=0.0)[0]
    assert_close(right.sum(), best.score)
    assert (len(right), len(wrong)) == (3, 4) and wrong.mean() < right.mean() - 1
    for name, text in (("src", "drei fünf"), ("tgt", "three five")):
        (tmp_path / name).write_text(text, "utf-8")
    out = printed(
        capsys, "score", SAVED, "--src", tmp_path / "src", "--tgt", tmp_path / "tgt", *CPU
    )
    assert_close(float(dict(map(str.split, out.splitlines()))["loss"]), -right.mean())

    start = ["--init", SAVED, "--pairs", SAVED.with_name("pairs.tsv"), "--steps", 1, *CPU]
    assert run("train", *start, "--out", tmp_path / "run") == 0
    assert mt.load(tmp_path / "run").translate(["drei fünf"]) == ["three five"]
