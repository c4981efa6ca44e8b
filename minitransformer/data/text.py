"""Reading lines of text, and pairs of them."""

import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from typing import IO

from ..support.errors import InputError

Pair = tuple[str, str]
Note = Callable[[str], None]

LONGEST_LINE = 1 << 24  # bytes; bounds memory on a file with no line ends
QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*+"(?![^\t\n])')


def clean(line: str) -> str:
    """Composed accents, and single plain spaces between words."""
    return " ".join(unicodedata.normalize("NFC", line).split())


def decode_lines(stream: IO[bytes] | gzip.GzipFile, name: str) -> Iterator[str]:
    """Only LF ends a line: a lone CR, U+2028 or a form feed stays inside its sentence."""
    for number, data in enumerate(iter(lambda: stream.readline(LONGEST_LINE), b""), 1):
        if len(data) == LONGEST_LINE:
            raise InputError(f"{name}, line {number}: the line is over {LONGEST_LINE:,} bytes long")
        try:
            line = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            line = None
        if line is None or "\0" in line:  # UTF-16 with no byte-order mark decodes, full of NULs
            raise InputError(f"{name}, line {number}: this is not UTF-8; save the file as UTF-8")
        yield line.rstrip("\r\n")


def read_lines(path: str) -> Iterator[str]:
    try:
        with gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb") as stream:
            yield from decode_lines(stream, path)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', 0) or error}") from error


def read_aligned(first: str, second: str) -> list[Pair]:
    """Line n of one file with line n of the other. Trailing blank lines do not count."""
    sides = [[clean(line) for line in read_lines(path)] for path in (first, second)]
    counts = [max((i for i, line in enumerate(side, 1) if line), default=0) for side in sides]
    if min(map(len, sides)) < max(counts):
        raise InputError(
            f"{first} has {counts[0]} lines but {second} has {counts[1]}; they must be aligned"
        )
    return list(zip(*(side[: max(counts)] for side in sides), strict=True))


def read_table(path: str, columns: str, note: Note) -> list[Pair]:
    """Two columns of a tab-separated file, given by number or by their names in a header."""
    rows = [[clean(cell) for cell in row] for row in split_cells(path, note)]
    rows = [row for row in rows if any(row)]
    wanted = [clean(name).casefold() for name in columns.split(",")]
    if len(wanted) != 2 or "0" in wanted:
        raise InputError(f"columns must be two numbers from 1, or two names, not {columns!r}")
    if all(name.isdecimal() for name in wanted):
        a, b = (int(name) - 1 for name in wanted)
    else:
        folded = ([cell.casefold() for cell in row] for row in rows)
        header, names = next(
            ((i, r) for i, r in enumerate(folded) if set(wanted) <= set(r)), (0, [])
        )
        if not names:
            raise InputError(f"{path} has no header row with {columns!r}, separated by tabs")
        a, b = (names.index(name) for name in wanted)
        rows = rows[header + 1 :]

    if rows and all(len(row) <= max(a, b) for row in rows):
        raise InputError(f"{path} has no column {max(a, b) + 1}; columns must be separated by tabs")
    pairs = [(row[a], row[b]) if len(row) > max(a, b) else ("", "") for row in rows]
    for side, column in enumerate((a, b)):
        if len(pairs) > 1 and all(pair[side].isdecimal() for pair in pairs[1:]):
            note(f"column {column + 1} of {path} holds only numbers; --columns picks other columns")
    return pairs


def split_cells(path: str, note: Note) -> list[list[str]]:
    """A spreadsheet quotes each cell that holds a quote. In Tatoeba, quotes are just text."""
    lines = [line.replace("\r", " ") + "\n" for line in read_lines(path)]
    rest, quoted = QUOTED_CELL.subn("", "".join(lines))
    if not quoted or '"' in rest:
        return [line.split("\t") for line in lines]
    note(f"reading the quotes around {quoted} cell(s) of {path} as a spreadsheet's, not as text")
    reader = csv.reader(lines, delimiter="\t")
    try:
        return list(reader)
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error
