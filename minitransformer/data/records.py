"""Pairs from JSON Lines, or from a JSON list."""

import json
from typing import Any

from ..support.errors import InputError, rephrased
from . import chat, layouts
from .text import Note, Pair

READ = (
    'a row can be {"messages": [...]}, two texts under keys such as prompt and completion or '
    "those of --columns, or a list of two texts"
)
NOT_READ = {
    "conversations": "ShareGPT's layout, with conversations, is not read",
    "text": 'rows of {"text": ...} are not read, but train --text reads a plain text file',
    "data": 'an object that holds the rows, as {"data": [...]} does, is not read',
}


def json_records(text: str, path: str) -> dict[str, Any]:
    """By where each is. Alpaca's .json is one list of them."""
    with rephrased(ValueError, RecursionError, before=f"{path} is not JSON: "):
        start = len(text) - len(text.lstrip())
        whole, end = json.JSONDecoder().raw_decode(text, start) if text.strip() else ([], 0)
    if not text[end:].strip():
        is_list = isinstance(whole, list) and all(isinstance(x, list | dict) for x in whole)
        items = {f"{path}, item {i}": x for i, x in enumerate(whole if is_list else [], 1)}
        return items if is_list else {f"{path}, line 1": whole}
    records: dict[str, Any] = {}
    for number, line in enumerate(text.split("\n" if "\n" in text else "\r"), 1):
        where = f"{path}, line {number}"
        with rephrased(ValueError, RecursionError, before=f"{where}, is not one JSON value: "):
            records |= {where: json.loads(line.lstrip("\ufeff"))} if line.strip() else {}
    return records


def read_records(text: str, path: str, columns: str | None, note: Note) -> list[Pair]:
    pairs, notes = [], {}
    for where, record in json_records(text, path).items():
        try:
            pair, layout, names = from_record(record, columns)
        except InputError as error:
            raise InputError(f"{where}: {error}") from error
        pairs.append(pair)
        notes[tuple(names)] = layout
    said = (
        layouts.reading_note(path, layout, dict(enumerate(names)))
        if layout
        else chat_note(path, names)
        for names, layout in notes.items()
    )
    for message in list(dict.fromkeys(said))[:5]:
        note(message)
    return pairs


def chat_note(path: str, names: Any) -> str:
    unused = ", ".join(name for name in names if name not in chat.ROW_KEYS)
    return f"{path}: reading the messages" + (f", and not {unused}" if unused else "")


def from_record(record: Any, columns: str | None) -> tuple[Pair, layouts.Layout | None, list[str]]:
    if isinstance(record, list):
        columns = columns or ("1,2" if len(record) == 2 else None)
        record = {str(i): x for i, x in enumerate(record, 1)}
    if not isinstance(record, dict):
        raise InputError(f"expected an object, not {type(record).__name__}; {READ}")
    if "messages" in record and not columns:
        return chat.conversation_in(record), None, list(record)
    if isinstance(record.get("translation"), dict):  # as in Hugging Face's data sets
        record = record["translation"]
    names, numbered = layouts.names_in(record), layouts.by_number(columns)
    if numbered and columns and set(wanted := layouts.wanted_by(columns)) <= set(names):
        layout: Any = layouts.Layout([names.index(wanted[0])], names.index(wanted[1]), {})
    else:
        layout = None if numbered else layouts.by_name(names, columns)
    if layout:
        return layout.pair_in(list(record.values())), layout, names
    texts = [key for key, x in record.items() if isinstance(x, str)]
    is_other = {"text": len(texts) == 1, "data": isinstance(record.get("data"), list)}
    for key, cause in NOT_READ.items():
        if key in record and is_other.get(key, True):
            raise InputError(f"{cause}; {READ}")
    cause = f"its keys are {', '.join(record)}"
    raise InputError(f"{cause}; name the two to use, as in --columns question,answer")
