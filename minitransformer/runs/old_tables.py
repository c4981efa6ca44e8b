"""The tables of a run that began before format 5, read as they were then.

Nothing is guessed. Each way of cutting a file is offered, and the run's digest picks one.
"""

import contextlib
import csv
from collections.abc import Iterator
from typing import Any

from ..data import chat, layouts, records, tables
from ..data.text import Pair, read_lines


def readings(path: str, columns: str | None, begun_in: int) -> list[list[Pair]]:
    """The distinct lists of pairs that the file may have given."""
    kind, lines = tables.kind_of(path) if begun_in == 4 else ".tsv", list(read_lines(path))
    if kind in tables.JSON:
        return [
            [of_record(x, columns) for x in records.json_records("\n".join(lines), path).values()]
        ]
    found: list[list[Pair]] = []
    for rows in cuttings(lines, kind):
        if (pairs := of_rows([x for x in rows if any(map(str.strip, x))], columns)) not in found:
            found.append(pairs)
    return [pairs for pairs in found if any(all(map(str.strip, pair)) for pair in pairs)]


def cuttings(lines: list[str], kind: str) -> Iterator[list[list[str]]]:
    delimiters = ",;" if kind == ".csv" else ""
    if delimiters and lines and lines[0].strip('"')[:-1] == "sep=":
        delimiters, lines = lines[0].strip('"')[-1], lines[1:]
    for delimiter, is_spaced in [(x, y) for x in delimiters for y in (False, True)]:
        with contextlib.suppress(csv.Error):
            text = (line.replace("\r", "\n") + "\n" for line in lines)
            yield list(csv.reader(text, delimiter=delimiter, skipinitialspace=is_spaced))
    lines = [line.replace("\r", " ") for line in lines]
    yield [line.split("\t") for line in lines]
    with contextlib.suppress(csv.Error):
        yield list(csv.reader((line + "\n" for line in lines), delimiter="\t"))


def places_in(names: list[str], columns: str | None) -> list[int]:
    """The answer's place, and then those of the prompt's parts. Empty, if this is no header."""
    for prompt, answer in [layouts.wanted_by(columns)] if columns else layouts.KNOWN:
        if prompt in names and answer in names:
            has_input = not columns and prompt == "instruction" and "input" in names
            return [*map(names.index, (answer, prompt, "input") if has_input else (answer, prompt))]
    return []


def pair_at(places: list[int], row: list[Any]) -> Pair:
    answer, prompt, *inputs = (layouts.text_of(row[i]) if i < len(row) else "" for i in places)
    return "\n\n".join([prompt, *filter(str.strip, inputs)]), answer


def of_rows(rows: list[list[str]], columns: str | None) -> list[Pair]:
    numbered = layouts.by_number(columns or "1,2")
    for i, row in enumerate(rows[:5] if not columns else [] if numbered else rows):
        if places := places_in(layouts.names_in(row), columns):
            return [pair_at(places, row) for row in rows[i + 1 :]]
    return [pair_at([numbered.answer, *numbered.prompt], row) for row in rows] if numbered else []


def of_record(record: Any, columns: str | None) -> Pair:
    if isinstance(record, list):
        record = {str(i): x for i, x in enumerate(record, 1)}
    if "messages" in record and not columns:
        messages = [x | {"content": chat.content_of(x)} for x in record["messages"]]
        last = max(
            i for i, x in enumerate(messages) if x["role"] == "assistant" and x.get("weight", 1)
        )
        return messages[:last], messages[last]["content"]
    record = record["translation"] if isinstance(record.get("translation"), dict) else record
    names = layouts.names_in(record)
    return pair_at(
        places_in(names, columns) or places_in(names, columns or "1,2"), [*record.values()]
    )


def as_conversation(pair: Pair) -> Pair:
    """A chat was kept as the messages before its last reply. A weight of null left a reply out."""
    if not isinstance(pair[0], list):
        return pair
    before = [x | {"weight": 0} if x.get("weight", 1) is None else x for x in pair[0]]
    return {"messages": [*before, {"role": "assistant", "content": pair[1]}]}, pair[1]
