"""Pairs from a table: tab-separated text, CSV or JSON Lines, by the file's name."""

import csv
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from ..support.errors import InputError, rephrased
from . import chat, tab_separated
from .text import Note, clean, read_lines

Row = list[Any]
FORMATS = "pairs can be read from tab-separated text, .csv, .jsonl and .json"
# With no --columns, these names mark a header. The first is Alpaca's, and the second OpenAI's.
LAYOUTS = [
    *(("instruction", "output"), ("prompt", "completion"), ("instruction", "response")),
    *(("prompt", "response"), ("question", "answer"), ("input", "output")),
    *(("source", "target"), ("src", "tgt")),
]


def read_table(path: str, columns: str | None, note: Note, kind: str = "") -> list[tuple[Any, str]]:
    """Each text as it is in the file. For a row of `messages`, the first is a list of them."""
    kind = kind or Path(path.lower().removesuffix(".gz")).suffix
    with rephrased(InputError, after=f" ({FORMATS})"):
        lines = list(read_lines(path))
    if kind in (".jsonl", ".ndjson", ".json"):
        return from_records(json_records(lines, path), columns)
    if kind == ".csv" and (delimiter := delimiter_of(lines, path)) != "\t":
        rows = csv_rows(lines, delimiter, path)
    else:
        rows = tab_separated.split_cells(lines, path, note)
    return from_rows([row for row in rows if any(map(str.strip, row))], columns, path)


def width(row: Row) -> int:
    """Without the empty cells that a spreadsheet leaves at the end."""
    return max((i for i, cell in enumerate(row, 1) if cell.strip()), default=0)


def delimiter_of(lines: list[str], path: str) -> str:
    """The one that gives most rows the same number of cells. Excel's depends on the language."""
    if lines and lines[0].strip('"')[:-1] == "sep=":
        return lines.pop(0).strip('"')[-1]

    def agreeing(delimiter: str) -> int:
        with rephrased(csv.Error, before=f"{path}: "):
            sample = [line.replace("\r", " ") for line in lines[:1000]]
            rows = list(csv.reader(sample, delimiter=delimiter, skipinitialspace=True))
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    scores = {delimiter: agreeing(delimiter) for delimiter in "\t;,"}
    best = max(scores, key=scores.__getitem__)
    if best == ";" and scores[";"] == scores[","]:
        raise InputError(f"{path} could be separated by commas or by semicolons; add a header row")
    return best


def csv_rows(lines: list[str], delimiter: str, path: str) -> list[Row]:
    # A space after the delimiter is text, unless the file has one before its quotes too.
    is_spaced = any(f'"{delimiter} "' in line.replace('""', "") for line in lines[:10])
    text = (line.replace("\r", "\n") + "\n" for line in lines)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    try:
        rows = [(reader.line_num, row) for row in reader if width(row)]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    usual = Counter(len(row) for _, row in rows if len(row) > 1).most_common(1)
    for number, row in rows:
        if usual and width(row) > usual[0][0]:
            found = f"{path}, line {number}, has {width(row)} cells, and most have {usual[0][0]}"
            raise InputError(f"{found}; put quotes around a text that holds {delimiter!r}")
    return [row for _, row in rows]


def names_in(row: Any) -> list[str]:
    return [clean(name).casefold() for name in row]


def wanted_by(columns: str) -> list[str]:
    if len(wanted := names_in(columns.split(","))) != 2 or "0" in wanted:
        raise InputError(f"columns must be two numbers from 1, or two names, not {columns!r}")
    return wanted


def places_in(names: list[str], columns: str | None) -> list[int] | None:
    """If these are a header's names: the answer's place, then those of the prompt's parts."""
    for prompt, answer in [wanted_by(columns)] if columns else LAYOUTS:
        if prompt in names and answer in names:
            has_input = not columns and prompt == "instruction" and "input" in names
            return [names.index(x) for x in (answer, prompt, *["input"] * has_input)]
    return None


def pair_at(places: list[int], row: Row) -> tuple[str, str]:
    answer, prompt, *inputs = (row[i] if i < len(row) else "" for i in places)
    return "\n\n".join([prompt, *filter(str.strip, inputs)]), answer


def by_number(columns: str | None, rows: list[Row], path: str) -> list[int]:
    wanted = wanted_by(columns or "1,2")
    if not all(name.isdecimal() for name in wanted):
        raise InputError(f"{path} has no header row with {columns!r} ({FORMATS})")
    places = [int(name) - 1 for name in reversed(wanted)]
    if sum(len(row) <= max(places) for row in rows) > len(rows) / 2:
        raise InputError(f"{path} has no column {max(places) + 1} in most rows ({FORMATS})")
    if not columns and len(rows) > 1 and max(map(len, rows)) > 2:
        for i in places:
            if all(row[i].strip().isdecimal() for row in rows[1:] if len(row) > 1):
                cause = f"column {i + 1} of {path} holds only numbers, as an id does"
                raise InputError(f"{cause}; say which two to use, as in --columns 2,3")
    return places


def from_rows(rows: list[Row], columns: str | None, path: str) -> list[tuple[Any, str]]:
    """A header is skipped, with any title above it."""
    is_numbered = columns and columns.replace(",", "").strip().isdecimal()
    for i, row in enumerate([] if is_numbered else rows if columns else rows[:5]):
        if places := places_in(names_in(row), columns):
            return [pair_at(places, row) for row in rows[i + 1 :]]
    places = by_number(columns, rows, path)
    return [pair_at(places, row) for row in rows]


def json_records(lines: list[str], path: str) -> dict[str, Any]:
    """By where each is. Alpaca's .json is one list of them."""
    if re.match(r"\s*\[\s*[\[{]", text := "\n".join(lines)):
        with rephrased(ValueError, RecursionError, before=f"{path} is not JSON: "):
            return {f"{path}, item {i}": x for i, x in enumerate(json.loads(text), 1)}
    records: dict[str, Any] = {}
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number}"
        with rephrased(ValueError, RecursionError, before=f"{where}, is not one JSON value: "):
            records |= {where: json.loads(line)} if line.strip() else {}
    return records


def from_records(records: dict[str, Any], columns: str | None) -> list[tuple[Any, str]]:
    pairs = []
    for where, record in records.items():
        with rephrased(InputError, before=f"{where}: "):
            pairs.append(from_record(record, columns))
    return pairs


def from_record(record: Any, columns: str | None) -> tuple[Any, str]:
    if isinstance(record, list):
        record = {str(i): x for i, x in enumerate(record, 1)}
    if not isinstance(record, dict):
        raise InputError(f"expected an object, not {type(record).__name__} ({FORMATS})")
    if "messages" in record and not columns:
        return chat.last_exchange(record["messages"])
    if isinstance(record.get("translation"), dict):  # as in Hugging Face's data sets
        record = record["translation"]
    names = names_in(record)
    if not (places := places_in(names, columns) or places_in(names, columns or "1,2")):
        cause = f"its keys are {', '.join(record)}"
        raise InputError(f"{cause}; name the two to use, as in --columns question,answer")
    values = list(record.values())
    return pair_at(list(range(len(places))), [text_of(values[i]) for i in places])


def text_of(value: Any) -> str:
    if isinstance(value, list | dict):
        raise InputError(f"expected text, not a {type(value).__name__}")
    return value if isinstance(value, str) else "" if value is None else json.dumps(value)
