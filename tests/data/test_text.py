import csv
import gzip
import unicodedata

import pytest

from minitransformer import InputError
from minitransformer.data import dataset, tables, text

DE, EN = ["Zwei Männer", 'Er sagt "ja", oder?'], ["Two men", '"Yes," he says']
CLEAN = "\n".join(DE) + "\n"


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("bom", "\ufeff" + CLEAN),
        ("crlf", CLEAN.replace("\n", "\r\n")),
        ("cr", CLEAN.replace("\n", "\r")),
        ("no final newline", CLEAN[:-1]),
        ("trailing blank lines", CLEAN + "\n \r\n"),
        ("de.gz", gzip.compress(CLEAN.encode())),
        ("decomposed", unicodedata.normalize("NFD", CLEAN)),
        *((f"u{ord(c):x}", CLEAN.replace(" ", c)) for c in "\r\u2028\f\t\xa0\x85"),
    ],
    ids=lambda value: "",
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(file, name, content):
    pairs = text.read_aligned(file(name, content), file("en", "\n".join(EN)))
    assert pairs == list(zip(DE, EN, strict=True))


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le", "utf-16-be"])
def test_other_encodings_are_refused(file, encoding):
    with pytest.raises(InputError, match=r"old\.de, line 1.*save the file as UTF-8"):
        list(text.read_lines(file("old.de", CLEAN.encode(encoding))))


def test_unreadable_files_are_named(file, tmp_path):
    cut = file("cut.gz", gzip.compress(CLEAN.encode())[:-12])
    for path in (cut, file("plain.gz", CLEAN), str(tmp_path), str(tmp_path / "absent")):
        with pytest.raises(InputError, match=f"cannot read {path}"):
            list(text.read_lines(path))


@pytest.mark.parametrize("ending", ["", "\n", " \r\n\n"])
def test_unequal_files_are_refused_with_both_counts(file, ending):
    with pytest.raises(InputError, match=r"de has 3 lines but .*en has 2"):
        text.read_aligned(file("de", "a\nb\nc\n\n"), file("en", "a\nb\n" + ending))


def test_a_pair_with_a_blank_side_is_dropped_and_counted(file):
    notes = []
    pairs = text.read_aligned(file("de", "a\n\nc\nd\n"), file("en", "A\nB\nC\nD\n\n"))
    pairs.append(("e", ""))
    assert dataset.without_blanks(pairs, "training", notes.append) == [
        ("a", "A"),
        ("c", "C"),
        ("d", "D"),
    ]
    assert notes == ["dropped 2 training pair(s) with a blank side"]


def table(path, columns=None):
    return [tuple(map(text.clean, pair)) for pair in tables.read_table(path, columns, print)]


def test_tatoeba_quotes_are_text_and_extra_columns_are_ignored(file):
    rows = [f"{i}\t{en}\t7\t{de}\tCC-BY 2.0" for i, (de, en) in enumerate(zip(DE, EN, strict=True))]
    path, notes = file("t.tsv", "\n".join([*rows, '3\t"Go."\t7\t"Geh.'])), []
    expected = [*zip(DE, EN, strict=True), ('"Geh.', '"Go."')]
    assert tables.read_table(path, "4,2", notes.append) == expected
    assert notes == [f"{path}: reading the columns 4 and 2, and not 1, 3, 5"]
    with pytest.raises(InputError, match=r"its columns are 1 \('0'\), 2 \('Two men'\).*--columns"):
        table(path)
    assert table(path, "1,2")[0] == ("0", "Two men")


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_spreadsheet_export_with_a_title_and_a_header(tmp_path, quoting):
    with open(tmp_path / "sheet.tsv", "w", encoding="utf-8-sig", newline="") as sheet:
        rows = [["My list"], ["EN", "De"], [EN[0], "Zwei\nMänner"], ["", ""], [EN[1], DE[1]]]
        csv.writer(sheet, "excel-tab", quoting=quoting).writerows(rows)
    assert table(sheet.name, "de,en") == list(zip(DE, EN, strict=True))


@pytest.mark.parametrize(
    ("columns", "message"),
    [("1,3", "no column 3"), ("1", "two numbers"), ("0,1", "from 1"), ("de,en", "no header row")],
)
def test_bad_columns_are_named(file, columns, message):
    with pytest.raises(InputError, match=message):
        table(file("t.tsv", "a\tb\n"), columns)


def test_lines_are_whole_across_blocks(file, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 3)
    assert list(text.read_lines(file("de", CLEAN.replace("\n", "\r\n")))) == DE


def test_gzip_under_another_name_is_named(file):
    with pytest.raises(InputError, match="is gzip data"):
        list(text.read_lines(file("de", gzip.compress(CLEAN.encode()))))


@pytest.mark.parametrize(
    ("opens", "closes", "is_clear"),
    [
        ((9, 0), (150, 0), False),
        ((9, 1), (150, 1), False),
        ((9, 1), (10, 0), True),
        ((9, 0), (9, 1), True),
    ],
)
def test_a_quotation_over_several_cells_loses_no_row(file, opens, closes, is_clear):
    rows = [[f"de {i}", f"en {i}"] for i in range(200)]
    rows[opens[0]][opens[1]] = '"It begins'
    rows[closes[0]][closes[1]] = 'and ends."'
    path = file("t.tsv", "".join("\t".join(row) + "\n" for row in rows))
    if is_clear:  # read as one cell, it would give its row another width
        assert table(path) == list(map(tuple, rows))
    else:
        with pytest.raises(InputError, match=r"line 10: a quotation .* line 151.* as \.csv"):
            table(path)


def test_a_spreadsheets_tab_is_read(file):
    assert table(file("t", 'a\tb\n"c\td"\te\n')) == [("a", "b"), ("c d", "e")]


def test_a_gzip_file_comes_in_the_same_blocks_as_a_plain_one(file):
    content = "".join(f"{i**3}\n" for i in range(30_000))
    plain = list(text.read_blocks(file("de", content)))
    assert list(text.read_blocks(file("de.gz", gzip.compress(content.encode())))) == plain
    assert len(plain) == 2
