"""Pairs as people and spreadsheets save them."""

import contextlib
import csv
import gzip
import io
import json
import pathlib
import tempfile

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from minitransformer import InputError
from minitransformer.data import tables

PAIRS = [("Write f7: ", "def f():\n    return 7"), ('Say "ja", oder; nein', " 1,5"), ("a", "b")]


def as_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def keyed(*keys):
    return [dict(zip(keys, pair, strict=True)) for pair in PAIRS]


def read(folder, name, content, columns=None, note=print):
    data = content if isinstance(content, bytes) else content.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return tables.read_table(str(folder / name), columns, note)


FILES = {
    "plain.csv": as_csv(PAIRS),
    "EXCEL.CSV": "\ufeff" + as_csv([["Question", "Answer"], *PAIRS, ["", ""]], delimiter=";"),
    "sep.csv": "sep=;\r\n" + as_csv(PAIRS, delimiter=";"),
    "title.csv.gz": as_csv([["My pairs"], [], ["prompt", "response"], *PAIRS], quoting=1),
    "tabs.csv": as_csv(PAIRS, delimiter="\t"),
    "sheet.tsv": as_csv(PAIRS, delimiter="\t"),
    "alpaca.jsonl": as_lines(x | {"input": ""} for x in keyed("instruction", "output")),
    "alpaca.json": json.dumps(keyed("instruction", "output"), indent=2),
    "openai.jsonl": "\ufeff" + as_lines(keyed("prompt", "completion")).replace("\n", "\r\n\r\n"),
    "lists.jsonl": as_lines(PAIRS),
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_exact_text(tmp_path, name):
    assert read(tmp_path, name, FILES[name]) == PAIRS


def test_columns_name_the_keys_and_alpacas_input_joins_its_instruction(tmp_path):
    nested = as_lines({"id": 1, "translation": x} for x in keyed("en", "de"))
    assert read(tmp_path, "a.jsonl", nested, "de,en") == [(b, a) for a, b in PAIRS]
    row = {"instruction": "Add", "input": "2 2", "output": 4}
    assert read(tmp_path, "a.jsonl", as_lines([row])) == [("Add\n\n2 2", "4")]
    assert read(tmp_path, "a.csv", as_csv([row, row.values()])) == [("Add\n\n2 2", "4")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", b"PK\x03\x04\x00", r"tab-separated text, \.csv, \.jsonl"),
        ("a.txt", as_lines(PAIRS), r"no column 2.*\.csv, \.jsonl"),
        ("a.csv", "a,b\nc,d\nyes, sure,ja\n", "line 3, has 3 cells"),
        ("a.csv", 'a,b\n"c,d\n', "line 2"),
        ("a.csv", "a,b;c\nd,e;f\n", "commas or by semicolons"),
        ("a.jsonl", '{"de": "a", "en": "b"}', "line 1: its keys are de, en.*--columns"),
        ("a.jsonl", '["a", "b"]\n{"prompt": ', "line 2, is not one JSON value"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "a"}]}', "no reply"),
        ("a.csv", "id,de,en\ns001,Hund,dog\n", r"1 \('id'\), 2 \('de'\), 3 \('en'\).*--columns"),
        ("a.csv", "source_lang,target_lang,source_text,target_text\nde,en,a,b", "source_text"),
        ("a.tsv", "a\tb\nc\td\te\nf\tg\n", "line 2, has 3 cells"),
        ("a.csv", "question,answer,source,target\na,b,c,d", "question,answer or --columns source"),
        ("a.csv", "source,target,target\na,b,c", "two columns are called target"),
        ("a.jsonl", '{"conversations": []}', "ShareGPT's layout.* not read; a row can be"),
        ("a.jsonl", '{"text": "a"}', "not read, but train --text"),
        ("a.json", '{\n"data": [["a", "b"]]\n}', "holds the rows.* not read; a row can be"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, name, content)


def test_one_column_is_no_table_and_a_json_list_is_read_under_either_name(tmp_path):
    (path := tmp_path / "a.csv").write_text("A dog.\nIt is green; yes.\nTwo men.\n")
    with pytest.raises(InputError, match="no column 2"):
        tables.read_table(str(path), None, print)
    (path := tmp_path / "a.jsonl").write_text('[\n {"prompt": "a", "completion": "b"}\n]\n')
    assert tables.read_table(str(path), None, print) == [("a", "b")]


SCRAPS = [*',;\t"\n ', "\r\n", "\r", "a", "b c", "é", ', "', '""', "source", "target", "sep=;"]
CELLS = st.lists(st.sampled_from(SCRAPS), max_size=6).map("".join).filter(str.strip)
ROWS = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=5)
QUOTING = st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
SAVED_AS = st.sampled_from([("a.csv", ","), ("a.csv", ";"), ("a.csv", "\t"), ("a.tsv", "\t")])
CODE = "int y = 0; // add\nint z = y; // copy\nreturn z; // done"


def read_back(rows, saved_as, quoting):
    with tempfile.TemporaryDirectory() as folder:
        content = as_csv(rows, delimiter=saved_as[1], quoting=quoting)
        return read(pathlib.Path(folder), saved_as[0], content, note=len)


@settings(max_examples=300)
@given(ROWS, SAVED_AS, QUOTING)
@example([("Add", CODE)] * 40, ("a.csv", ","), csv.QUOTE_MINIMAL)
@example([("Add", CODE.replace("; ", "\t"))] * 40, ("a.csv", ","), csv.QUOTE_MINIMAL)
@example([("Verse", "a, b\nc, d\ne, f")] * 40, ("a.csv", ";"), csv.QUOTE_MINIMAL)
@example([("Code", "if a:\n\tb\n\tc")] * 40, ("a.tsv", "\t"), csv.QUOTE_MINIMAL)
def test_with_a_header_what_csv_wrote_is_read_exactly(rows, saved_as, quoting):
    assert read_back([("prompt", "completion"), *rows], saved_as, quoting) == rows


@settings(max_examples=300)
@given(ROWS.filter(lambda rows: {*rows[0]} != {"source", "target"}), SAVED_AS, QUOTING)
@example([("sep=;\n", "a")], ("a.csv", ","), csv.QUOTE_MINIMAL)
def test_with_no_header_it_is_read_exactly_or_refused(rows, saved_as, quoting):
    with contextlib.suppress(InputError):
        assert read_back(rows, saved_as, quoting) == rows


def test_a_header_is_the_first_full_row_and_what_is_left_out_is_said(tmp_path):
    words = [("a", "b"), ("c", "d"), ("e", "f"), ("input", "output"), ("g", "h")]
    assert read(tmp_path, "a.tsv", as_csv(words, delimiter="\t")) == words
    rows, notes = [["Title"], ["id", "source", "target"], [1, "a", "b"], [2, "c"]], []
    assert read(tmp_path, "a.csv", as_csv(rows), note=notes.append) == [("a", "b")]
    assert [x.partition(": ")[2] for x in notes] == [
        "leaving out 1 row(s) above the header",
        "reading the columns source and target, and not id",
        "dropped 1 short row(s), first at line 4",
    ]


def test_dollys_context_joins_the_prompt_and_tatoebas_credit_does_not(tmp_path):
    row = {"instruction": "Who fed it?", "context": "Ola fed it.", "response": "Ola"}
    assert read(tmp_path, "a.jsonl", as_lines([row])) == [("Who fed it?\n\nOla fed it.", "Ola")]
    tatoeba = 'Go.\tGeh.\tCC-BY 2.0 #1\n"Hi," I said.\t"Hallo."\tCC-BY 2.0 #2\n'
    assert read(tmp_path, "a.txt", tatoeba) == [("Go.", "Geh."), ('"Hi," I said.', '"Hallo."')]


def test_a_huge_cell_and_a_huge_line_are_read(tmp_path):
    rows = [["source", "target", "unused"], ["a", "b", "c" * 200_000], ["d", "e" * 200_000, ""]]
    assert read(tmp_path, "a.csv", as_csv(rows)) == [("a", "b"), ("d", "e" * 200_000)]
    assert len(read(tmp_path, "a.json", json.dumps([["a", "b" * 2**20]] * 17))) == 17
