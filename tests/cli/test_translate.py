import pytest

import minitransformer as mt
from minitransformer.cli import translate

from ..helpers import run
from ..run_folders import CPU, SAVED, feed, translated


def test_translate_keeps_order_and_blank_lines_across_chunks(capsys, monkeypatch):
    monkeypatch.setattr(translate, "CHUNK", 2)
    lines = ["zwölf eins acht", "", "drei fünf", " \t", "drei"]
    expected = ["twelve one eight", "", "three five", "", "three"]
    assert translated(capsys, monkeypatch, "\r\n".join(lines)) == expected
    assert mt.load(SAVED).translate(lines, beam=1, batch_tokens=4, workers=2) == expected
    assert translated(capsys, monkeypatch, "") == mt.load(SAVED).translate([]) == []

    rows = [
        row.split("\t") for row in translated(capsys, monkeypatch, "\n".join(lines), "--n-best", 2)
    ]
    assert [row[0] for row in rows] == list("11233455")
    assert rows[3][2] == "three five" != rows[4][2] and 0 > float(rows[3][1]) > float(rows[4][1])


def test_a_long_line_is_refused_by_number_before_any_work(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(translate, "CHUNK", 2)
    for long in ("eins " * 1025, "x" * 10**6):
        (tmp_path / "in").write_text("eins\n" * 4 + long)
        assert run("translate", SAVED, "--input", tmp_path / "in", "--device", "cpu") == 1
        out, err = capsys.readouterr()
        assert out == "" and "line 5 is over 1024 tokens" in err
    with pytest.raises(mt.InputError, match="line 2 is over 2 tokens"):
        mt.load(SAVED).translate(["eins", "eins zwei drei"], max_tokens=2)
    with pytest.raises(mt.InputError, match="not one string"):
        mt.load(SAVED).translate("eins")


def test_a_cut_translation_is_counted_and_the_limit_is_a_setting(capsys, monkeypatch, caplog):
    feed(monkeypatch, "zwölf eins acht\ndrei\n")
    assert run("translate", SAVED, "--max-output-ratio", 0, "--max-output-extra", 2, *CPU) == 0
    out, err = capsys.readouterr()
    assert out == "twelve one\nthree\n" and err.count("1 translation(s) were cut") == 1
    mt.load(SAVED).translate(["zwölf eins acht"], 1, max_output_ratio=0.4, max_output_extra=1)
    assert "1 translation(s) were cut" in caplog.text
