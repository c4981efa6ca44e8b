"""From the text of a CSV or tab-separated file to rows of cells. What is unclear is refused."""

import csv
import io
import re
from collections.abc import Callable
from typing import NamedTuple

from ..support.errors import InputError
from .text import Note

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs"}
LONGEST_CELL = 2**31 - 1  # the most that `csv` takes on every system
ADD_A_HEADER = "add a header row, such as source and target"


class Row(NamedTuple):
    line: int  # on which it ends
    cells: list[str]

    @property
    def filled(self) -> list[int]:
        return [i for i, cell in enumerate(self.cells) if cell.strip()]


HasHeader = Callable[[list[Row]], bool]


def quoted_cell(delimiter: str) -> re.Pattern[str]:
    edge = re.escape(delimiter)
    return re.compile(rf'(?<![^{edge}\r\n])"(?:[^"]++|"")*+"(?![^{edge}\r\n])')


def csv_rows(text: str, delimiter: str) -> list[Row]:
    """As strict `csv` reads them, without the blank ones. It raises `csv.Error` with the line."""
    # A space after a delimiter is text, unless one stands before an opening quote, as in "a", "b".
    is_spaced = f'{delimiter} "' in quoted_cell(delimiter).sub("", text)
    lines = io.StringIO(text, newline="\n" if "\n" in text else "")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    limit = csv.field_size_limit(LONGEST_CELL)
    try:
        return [Row(reader.line_num, cells) for cells in reader if any(map(str.strip, cells))]
    except csv.Error as error:
        raise csv.Error(f"line {reader.line_num}: {error}") from error
    finally:
        csv.field_size_limit(limit)


def plain_rows(text: str) -> list[Row]:
    """Split at every tab and line end, whatever the quotes."""
    lines = enumerate(text.split("\n" if "\n" in text else "\r"), 1)
    rows = (Row(i, line.rstrip("\r").replace("\r", " ").split("\t")) for i, line in lines)
    return [row for row in rows if any(map(str.strip, row.cells))]


def below_titles(rows: list[Row]) -> list[Row]:
    """From the first row that has two filled cells."""
    return rows[next((i for i, row in enumerate(rows) if row.filled[1:]), len(rows)) :]


def have_one_width(rows: list[Row]) -> bool:
    widths = {len(row.cells) for row in rows}
    return len(widths) == 1 and widths != {1}


def of_csv(text: str, path: str, has_header: HasHeader) -> list[Row]:
    """By the delimiter of a `sep=` line, or of a header, or the only one that gives one width."""
    delimiters = list(DELIMITERS)
    if declared := re.match(r'("?)sep=(.)\1(?=[\r\n])', text):
        delimiters, text = [declared[2]], text[declared.end() :]
    readings, errors = {}, {}
    for delimiter in (x for x in delimiters if x in text):
        try:
            readings[delimiter] = csv_rows(text, delimiter)
        except csv.Error as error:
            errors[delimiter] = error

    fits = [x for x, rows in readings.items() if has_header(rows[:1])]
    fits = fits or [x for x, rows in readings.items() if has_header(rows) or have_one_width(rows)]
    if len(fits) > 1:
        names = " or by ".join(DELIMITERS[x] for x in fits)
        raise InputError(f"{path} could be separated by {names}; {ADD_A_HEADER}")
    if fits:
        return readings[fits[0]]
    splitting = [rows for rows in readings.values() if below_titles(rows)]
    if len(splitting) == 1 and not errors:  # its rows differ, but no other delimiter is in it
        return splitting[0]
    if errors:
        causes = (f"with {DELIMITERS.get(x, x)}, {error}" for x, error in errors.items())
        raise InputError(f"{path} cannot be read as CSV: {'; '.join(causes)}")
    if splitting:
        raise InputError(f"no delimiter gives the rows of {path} one width; {ADD_A_HEADER}")
    return next(iter(readings.values()), plain_rows(text))


def of_tab_separated(text: str, path: str, has_header: HasHeader, note: Note) -> list[Row]:
    """A spreadsheet quotes each cell that holds a quote. In Tatoeba, quotes are just text."""
    pattern = quoted_cell("\t")
    rest, count = pattern.subn("", text)
    plain = plain_rows(text)
    if not count or '"' in rest:
        return plain
    try:
        quoted = csv_rows(text, "\t")
    except csv.Error as error:
        raise InputError(f"{path}, {error}") from error
    if spanning := next((x for x in pattern.finditer(text) if re.search("[\t\n]", x[0])), None):
        plain_fits, quoted_fits = (have_one_width(below_titles(x)) for x in (plain, quoted))
        if plain_fits and not quoted_fits:
            return plain
        if not (has_header(quoted) or (quoted_fits and not plain_fits)):
            first, last = (text.count("\n", 0, place) + 1 for place in spanning.span())
            raise InputError(
                f"{path}, line {first}: a quotation opens here and closes on line {last}, which "
                f"may be one cell or several; save the table as .csv, or {ADD_A_HEADER}"
            )
    note(f"reading the quotes around {count} cell(s) of {path} as a spreadsheet's, not as text")
    return quoted
