import pytest
import sacrebleu

import minitransformer as mt

from ..helpers import refusal, run
from ..run_folders import CPU, SAVED


def test_evaluate_prints_sacrebleus_scores(tmp_path, capsys):
    import sacrebleu

    sources, references = (
        ["zwölf eins acht drei", "drei fünf"],
        ["twelve one eight three", "three five."],
    )
    (tmp_path / "src").write_text("\n".join(sources), "utf-8")
    (tmp_path / "ref").write_text("\n".join(references))
    outputs = mt.load(SAVED).translate(sources)
    args = (
        "evaluate",
        SAVED,
        "--src",
        tmp_path / "src",
        "--ref",
        tmp_path / "ref",
        "--device",
        "cpu",
    )
    for tokenize in ("13a", "none"):
        assert run(*args, "--tokenize", tokenize) == 0
        out = capsys.readouterr().out
        expected = sacrebleu.corpus_bleu(outputs, [references], tokenize=tokenize).score
        assert expected > 0 and f"BLEU = {expected:.2f}" in out and f"|tok:{tokenize}|" in out
        assert f"chrF2 = {sacrebleu.corpus_chrf(outputs, [references]).score:.2f}" in out
        bleu = sacrebleu.BLEU(tokenize=tokenize).corpus_score(outputs, [references], 1000)
        assert f"95% confidence interval: {bleu._mean:.2f} ± {bleu._ci:.2f}" in out and bleu._ci


def test_every_reference_is_used(tmp_path, capsys):
    texts = {"src": "zwölf eins acht drei", "a": "twelve one eight three", "b": "no"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8")
    files = ["--src", tmp_path / "src", "--ref", tmp_path / "a", "--ref", tmp_path / "b"]
    assert run("evaluate", SAVED, *files, *CPU) == 0
    expected = sacrebleu.corpus_bleu(
        mt.load(SAVED).translate([texts["src"]]), [[texts["a"]], ["no"]]
    )
    out = capsys.readouterr().out
    assert "nrefs:2" in out and f"BLEU = {expected.score:.2f}" in out and expected.score > 0


def files_of(folder, source, *references):
    args = []
    for i, lines in enumerate([source, *references]):
        (folder / str(i)).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        args += ["--ref" if i else "--src", folder / str(i)]
    return ["evaluate", SAVED, *args, *CPU]


@pytest.mark.parametrize("order", [1, -1], ids=["second file", "first file"])
@pytest.mark.parametrize("blank", [0, 1], ids=["first line", "last line"])
def test_a_blank_reference_is_no_reference(tmp_path, capsys, blank, order):
    sources, full = ["zwölf eins acht drei"] * 2, ["twelve one eight three a b c d e"] * 2
    outputs, partial = mt.load(SAVED).translate(sources), full.copy()
    partial[blank] = " "
    assert run(*files_of(tmp_path, sources, *[full, partial][::order])) == 0
    out, err = capsys.readouterr()
    assert str(sacrebleu.corpus_bleu(outputs, [full])) in out and "ref_len = 18" in out
    assert str(sacrebleu.corpus_chrf(outputs, [full])) in out and "1 blank reference" in err


def test_a_sentence_with_no_reference_is_not_scored(tmp_path, capsys):
    sources = ["eins", "zwölf eins acht drei"]
    assert run(*files_of(tmp_path, sources, ["", "twelve one eight three"])) == 0
    assert "BLEU = 100.00" in capsys.readouterr().out
    assert "must be aligned" in refusal(capsys, *files_of(tmp_path, sources, ["a", "b"], ["a"]))


def test_answers_too_short_for_bleu_get_their_exact_matches(tmp_path, capsys):
    assert run(*files_of(tmp_path, ["drei fünf", "eins"], ["three five", "two"])) == 0
    out, err = capsys.readouterr()
    assert "BLEU = 0.00" in out and "1 of 2 match exactly" in err


def test_tokenised_references_get_our_advice_once(tmp_path, capsys, caplog):
    (tmp_path / "src").write_text("eins .\n" * 3)
    assert run("evaluate", SAVED, "--src", tmp_path / "src", "--ref", tmp_path / "src", *CPU) == 0
    assert capsys.readouterr().err.count("--tokenize none") == 1 and not caplog.records
