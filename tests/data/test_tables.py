"""Pairs as people and spreadsheets save them."""

import csv
import gzip
import io
import json

import pytest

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


def read(folder, name, content, columns=None):
    data = content if isinstance(content, bytes) else content.encode()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return tables.read_table(str(folder / name), columns, print)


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
