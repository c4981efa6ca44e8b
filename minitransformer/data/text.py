"""Reading lines of text. Every text file, and standard input, comes through `decode`."""

import contextlib
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from ..support.errors import InputError, rephrased

Pair = tuple[Any, str]  # two texts; or for a chat, the conversation and its last reply
Tidy = Callable[[str], str]
Note = Callable[[str], None]

LONGEST_LINE = 1 << 24  # bytes; bounds memory on a file with no line ends
BLOCK = 1 << 18  # bytes


def clean(line: str) -> str:
    """Composed accents, and single plain spaces between words."""
    return " ".join(composed(line).split())


def composed(text: str) -> str:
    """Composed accents, and nothing else changed: a language model learns its spaces too."""
    return unicodedata.normalize("NFC", valid(text))


def valid(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"expected text, not {type(text).__name__}")
    if re.search("[\ud800-\udfff]", text):  # how Python keeps bytes that it could not decode
        raise InputError("the text is not valid UTF-8")
    return text


def printable(text: str) -> str:
    """With control characters spelt out, since no picture can hold them."""
    return re.sub("[\0-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", lambda m: ascii(m[0])[1:-1], text)


def decode_blocks(stream: Any, name: str) -> Iterator[list[str]]:
    """The lines that have arrived, each with its line end. It waits only when there are none.

    LF ends a line: a lone CR, U+2028 or a form feed stays inside its sentence. But in a file with
    no LF at all, CR does. Each line's end comes out as LF.
    """
    rest, done = b"", 0
    while block := stream.read1(BLOCK):
        *lines, rest = (rest + block).split(b"\n")
        if len(rest) > LONGEST_LINE:
            where = f"{name}, line {done + len(lines) + 1}"
            advice = "; if its lines end in CR alone, save it with LF" if b"\r" in rest else ""
            raise InputError(f"{where}: the line is over {LONGEST_LINE:,} bytes long{advice}")
        if lines:
            yield [decode(x.rstrip(b"\r"), name, i) + "\n" for i, x in enumerate(lines, done + 1)]
        done += len(lines)
    if rest:
        lines = [rest.rstrip(b"\r")] if done else rest.replace(b"\r", b"\n").splitlines(True)
        yield [decode(x, name, i) for i, x in enumerate(lines, done + 1)]


def decode(data: bytes, name: str, number: int) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data:  # UTF-16 with no byte-order mark decodes, full of NULs
            return data.decode("utf-8-sig")
    if number == 1 and data.startswith(b"\x1f\x8b"):
        raise InputError(f"{name} is gzip data; unpack it, or give a file whose name ends in .gz")
    cause = "this is not UTF-8 text, as it has a NUL byte" if b"\0" in data else "this is not UTF-8"
    raise InputError(f"{name}, line {number}: {cause}; save the file as UTF-8")


@contextlib.contextmanager
def opened(path: str) -> Iterator[io.BufferedReader]:
    failures = rephrased(OSError, EOFError, zlib.error, before=f"cannot read {path}: ")
    opener: Any = gzip.open if path.lower().endswith(".gz") else io.FileIO
    # On its own, gzip gives small blocks, and each would be translated as a small batch.
    with failures, io.BufferedReader(opener(path)) as stream:
        yield stream


def read_blocks(path: str) -> Iterator[list[str]]:
    with opened(path) as stream:
        yield from decode_blocks(stream, path)


def read_whole(path: str) -> str:
    """With its line ends as they are, since they may lie inside a table's cell."""
    with opened(path) as stream:
        if b"\0" in (start := stream.peek(BLOCK).partition(b"\n")[0]):  # as in UTF-16 or a zip
            decode(start, path, 1)
        data = stream.read()
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        for number, line in enumerate(data.split(b"\n"), 1):
            decode(line, path, number)  # which names the line
        raise


def read_lines(path: str) -> Iterator[str]:
    return (line.removesuffix("\n") for block in read_blocks(path) for line in block)


def read_aligned(*paths: str, tidy: Tidy = clean) -> list[Any]:
    """Line n of each file, together. Trailing blank lines do not count, and make up for none.

    But files after the first are alternatives, so one may be blank where another has the last line.
    """
    sides = [list(map(tidy, read_lines(path))) for path in paths]
    counts = [max((i for i, x in enumerate(side, 1) if x.strip()), default=0) for side in sides]
    longest = max(counts[1:])
    counts[1:] = [min(len(side), longest) for side in sides[1:]]
    for path, count in zip(paths, counts, strict=True):
        if count != counts[0]:
            found = f"{paths[0]} has {counts[0]} lines but {path} has {count}"
            raise InputError(f"{found}, without blank lines at the end; they must be aligned")
    return list(zip(*(side[: counts[0]] for side in sides), strict=True))


def read_parallel(sources: list[str], targets: list[str], tidy: Tidy = clean) -> list[Pair]:
    """Each file of sources beside its file of translations, joined in order."""
    files = zip(sources, targets, strict=True)
    return [pair for paths in files for pair in read_aligned(*paths, tidy=tidy)]
