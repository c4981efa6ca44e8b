"""The cells of a tab-separated file, in which a quote may or may not be part of the text."""

import csv
import re
from collections import Counter

from ..support.errors import InputError
from .text import Note

QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')


def split_cells(lines: list[str], path: str, note: Note) -> list[list[str]]:
    """A spreadsheet quotes each cell that holds a quote. In Tatoeba, quotes are just text."""
    lines = [line.replace("\r", " ") + "\n" for line in lines]
    rest, quoted = QUOTED_CELL.subn("", "".join(lines))
    if not quoted or '"' in rest or spans_whole_rows(lines, path):
        return [line[:-1].split("\t") for line in lines]
    note(f"reading the quotes around {quoted} cell(s) of {path} as a spreadsheet's, not as text")
    reader = csv.reader(lines, delimiter="\t")
    try:
        return list(reader)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error


def spans_whole_rows(lines: list[str], path: str) -> bool:
    """Whether what looks like one quoted cell is a quotation that runs over several.

    It is, if its lines have as many cells as the other lines do. The lines of a spreadsheet's cell
    do not: a line break inside it leaves them short, and a tab makes one too long.
    """
    text, line, place = "".join(lines), 0, 0
    spans: list[tuple[range, str]] = []
    for found in QUOTED_CELL.finditer(text):
        line, place = line + text.count("\n", place, found.start()), found.start()
        if "\t" in found[0] or "\n" in found[0]:
            spans.append((range(line, line + found[0].count("\n") + 1), found[0]))
    inside = {i for rows, _ in spans for i in rows}
    tabs = {i: x.count("\t") for i, x in enumerate(lines) if x.strip()}
    usual = Counter(n for i, n in tabs.items() if n and i not in inside).most_common(1)
    for rows, cell in spans:
        counts = {tabs[i] for i in rows if i in tabs}
        if len(counts) == 1 and usual and counts == {usual[0][0]}:
            return True
        if ("\t" in cell and "\n" in cell) or (len(counts) == 1 and not usual):
            raise InputError(
                f"{path}, line {rows[0] + 1}: a quotation opens here and closes on line "
                f"{rows[-1] + 1}, which may be one cell or several; remove the quotes, or the tabs "
                "and line breaks inside them"
            )
    return False
