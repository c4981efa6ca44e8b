import sacrebleu

import minitransformer as mt

from ..helpers import run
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


def test_tokenised_references_get_our_advice_once(tmp_path, capsys, caplog):
    (tmp_path / "src").write_text("eins .\n" * 3)
    assert run("evaluate", SAVED, "--src", tmp_path / "src", "--ref", tmp_path / "src", *CPU) == 0
    assert capsys.readouterr().err.count("--tokenize none") == 1 and not caplog.records
