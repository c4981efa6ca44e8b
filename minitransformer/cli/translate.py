"""Translate lines with a trained run: one line out for each line in."""

import argparse
import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from ..data import text
from ..inference import opening
from ..inference.translator import Search, Translator, cut_note, encode_lines
from ..support.errors import InputError, note
from .common import add_device, add_fields, add_files, add_own_class, given, own_class, pick_device

FIELDS = dataclasses.fields(Search)
CHUNK = 2000  # lines translated at one time


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR [--input FILE] [--beam N] [...]"
    add_files(parser, "--input", "read this file, plain or .gz, in place of standard input")
    about = "print each line's N best: its number, a score and a translation, separated by tabs"
    parser.add_argument("--n-best", type=int, metavar="N", help=about)
    add_search(parser)


def add_search(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The length penalty is ((offset + length) / (offset + 1))^alpha."
    parser.add_argument("dir", metavar="DIR", help="a translator's run folder")
    add_own_class(parser)
    add_fields(parser.add_argument_group("search"), FIELDS, {"": vars(Search())})
    add_device(parser, is_long=True)


@contextlib.contextmanager
def loaded(args: argparse.Namespace) -> Iterator[Translator]:
    """The run's translator. One note, at the end, counts the lines that it cut."""
    translator = opening.load_translator(args.dir, pick_device(args), own_class(args))
    translator.note = lambda _: None
    yield translator
    if translator.cut_lines:
        note(cut_note(translator.cut_lines, "--max-output-ratio or --max-output-extra"))


def check(translator: Translator, lines: Iterable[str], search: Search, done: int = 0) -> int:
    """Refuse a bad line by its number in the whole input. Returns how many there are."""
    return sum(1 for _ in encode_lines(translator, lines, search, done + 1))


def chunks(lines: list[str]) -> list[list[str]]:
    return [lines[start : start + CHUNK] for start in range(0, len(lines), CHUNK)]


def arriving(paths: list[str]) -> Iterator[list[str]]:
    """As many lines as are waiting, so that a pipe gets each answer before it sends more."""
    for path in paths:
        if path == "-" and sys.stdin is None:
            raise InputError("standard input is closed; give a file with --input")
        stdin = text.decode_blocks(sys.stdin.buffer, "standard input") if path == "-" else None
        for block in stdin or text.read_blocks(path):
            yield from chunks(block)


def run(args: argparse.Namespace) -> None:
    options, paths = given(args, FIELDS), args.input or ["-"]
    search, total, done = Search(**options), None, 0
    with loaded(args) as translator:
        if all(map(os.path.isfile, paths)):  # refuse a bad line now, and not after hours of work
            total = check(translator, (line for chunk in arriving(paths) for line in chunk), search)
        typed = "-" in paths and sys.stdin and sys.stdin.isatty()
        with tqdm(total=total, unit=" lines", disable=typed or sys.stdout.isatty() or None) as bar:
            for chunk in arriving(paths):
                check(translator, chunk, search, done)
                if args.n_best is None:
                    rows = translator.translate(chunk, **options)
                else:
                    lists = enumerate(translator.n_best(chunk, args.n_best, **options), done + 1)
                    rows = [f"{i}\t{t.score:.4f}\t{t.text}" for i, found in lists for t in found]
                print(*rows, sep="\n", flush=True)
                done += len(chunk)
                bar.update(len(chunk))
