"""Translate lines with a trained run: one line out for each line in."""

import argparse
import dataclasses
import itertools
import os
import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from ..data import text
from ..runs.folder import Folder
from ..runs.translator import Search, Translator, encode_line
from .common import add_device, add_fields, given, pick_device

FIELDS = dataclasses.fields(Search)
CHUNK = 2000  # lines in memory at one time


def add_search(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", metavar="DIR", help="the run folder")
    add_device(parser)
    add_fields(parser, FIELDS)


def configure(parser: argparse.ArgumentParser) -> None:
    add_search(parser)
    parser.add_argument("--input", metavar="FILE", help="plain or .gz (default: standard input)")
    parser.add_argument(
        "--n-best",
        type=int,
        metavar="N",
        help="print N rows a line: its number, a score and a translation, separated by tabs",
    )


def checked(translator: Translator, lines: Iterable[str], search: Search) -> Iterator[str]:
    """The same lines, or a refusal that gives a line's number in the whole input."""
    for number, line in enumerate(lines, 1):
        encode_line(translator, line, number, search)
        yield line


def chunks(lines: Iterable[str], size: int = CHUNK) -> Iterator[list[str]]:
    remaining = iter(lines)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def run(args: argparse.Namespace) -> None:
    options = given(args, FIELDS)
    search, translator = Search(**options), Folder(args.dir).load(pick_device(args))
    total, size = None, CHUNK
    if args.input in (None, "-"):
        lines = text.decode_lines(sys.stdin.buffer, "standard input")
        size = 1 if sys.stdin.isatty() else CHUNK
    else:
        lines = text.read_lines(args.input)
        if os.path.isfile(args.input):  # refuse a bad line now, and not after hours of work
            total = sum(1 for _ in checked(translator, text.read_lines(args.input), search))

    done = 0
    with tqdm(total=total, unit=" lines", disable=size == 1 or sys.stdout.isatty() or None) as bar:
        for chunk in chunks(checked(translator, lines, search), size):
            if args.n_best is None:
                rows = translator.translate(chunk, **options)
            else:
                lists = enumerate(translator.n_best(chunk, args.n_best, **options), done + 1)
                rows = [f"{i}\t{t.score:.4f}\t{t.text}" for i, found in lists for t in found]
            print(*rows, sep="\n", flush=True)
            done += len(chunk)
            bar.update(len(chunk))
