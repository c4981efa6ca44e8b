"""Pairs from a table: tab-separated text, CSV or JSON Lines, by the file's name.

docs/translation.md states the contract. What does not meet it is refused, and never guessed at.
"""

from pathlib import Path

from ..support.errors import InputError, rephrased
from . import cells, layouts, records
from .cells import Row
from .layouts import Layout
from .text import Note, Pair, printable, read_whole

FORMATS = "pairs can be read from tab-separated text, .csv, .jsonl and .json"
JSON = (".jsonl", ".ndjson", ".json")


def kind_of(path: str) -> str:
    return Path(path.lower().removesuffix(".gz")).suffix


def read_table(path: str, columns: str | None, note: Note) -> list[Pair]:
    """Each text as it is in the file. For a chat, the first is the whole conversation."""

    def has_header(rows: list[Row]) -> bool:
        first = cells.below_titles(rows)[:1]
        return any(layouts.named_pairs(layouts.names_in(row.cells), columns) for row in first)

    def say(message: str) -> None:
        note(printable(message))

    with rephrased(InputError, after=f" ({FORMATS})"):
        text = read_whole(path)
    if kind_of(path) in JSON:
        return records.read_records(text, path, columns, say)
    if kind_of(path) == ".csv":
        rows = cells.of_csv(text, path, has_header)
    else:
        rows = cells.of_tab_separated(text, path, has_header, say)
    if has_header(rows):
        return below_a_header(rows, path, columns, say)
    return without_a_header(rows, path, columns, say) if rows else []


def below_a_header(rows: list[Row], path: str, columns: str | None, note: Note) -> list[Pair]:
    header, *body = cells.below_titles(rows)
    if titles := len(rows) - len(body) - 1:
        note(f"{path}: leaving out {titles} row(s) above the header")
    names = layouts.names_in(header.cells)
    with rephrased(InputError, before=f"{path}: "):
        layout = layouts.by_number(columns) or layouts.by_name(names, columns)
    assert layout
    refuse_longer(body, len(names), path)
    return pairs_in(body, layout, header.filled[-1] + 1, names, path, note)


def without_a_header(rows: list[Row], path: str, columns: str | None, note: Note) -> list[Pair]:
    if columns and not layouts.by_number(columns):
        raise InputError(f"{path} has no header row with {columns!r} ({FORMATS})")
    if not (full := cells.below_titles(rows)):
        raise InputError(f"{path} has no column 2 ({FORMATS})")
    if kind_of(path) == ".csv" or not columns:
        refuse_longer(full, len(full[0].cells), path)
    filled = sorted({i for row in full for i in row.filled})
    is_tatoeba = all("".join(x.cells[2:3]).startswith("CC-BY") for x in full if x.filled[1:])
    if not (layout := layouts.by_number(columns)):
        if filled[2:] and not is_tatoeba:
            examples = (next(x.cells[i] for x in full if i in x.filled) for i in filled)
            listed = ", ".join(
                f"{i + 1} ({x[:20]!r})" for i, x in zip(filled, examples, strict=True)
            )
            cause = f"{path} has no known header, and its columns are {listed}"
            raise InputError(f"{cause}; say which two to use, as in --columns 2,3")
        layout = Layout(filled[:1], filled[1], {})
    return pairs_in(rows, layout, 0, [], path, note)


def refuse_longer(rows: list[Row], width: int, path: str) -> None:
    for row in rows:
        if any(map(str.strip, row.cells[width:])):
            found = (
                f"{path}, line {row.line}, has {len(row.cells)} cells, and the table has {width}"
            )
            raise InputError(
                f"{found}; remove the stray delimiter, or quote the text that holds it"
            )


def pairs_in(
    rows: list[Row], layout: Layout, width: int, names: list[str], path: str, note: Note
) -> list[Pair]:
    """Of the rows that have at least `width` cells, and every cell that the layout needs."""
    needed = max(layout.places) + 1
    kept = [row for row in rows if len(row.cells) >= max(width, needed)]
    if not names and len(kept) < len(rows) / 2:
        raise InputError(f"{path} has no column {needed} in most rows ({FORMATS})")
    filled = sorted({i for row in kept for i in row.filled} | set(layout.places))
    shown = {i: "".join(names[i : i + 1]) or str(i + 1) for i in filled}
    note(layouts.reading_note(path, layout, shown))
    if len(kept) < len(rows):
        first = next(row for row in rows if len(row.cells) < max(width, needed))
        note(f"{path}: dropped {len(rows) - len(kept)} short row(s), first at line {first.line}")
    with rephrased(InputError, before=f"{path}: "):
        return [layout.pair_in(row.cells) for row in kept]
