"""Continue a prompt with a language model. It prints only the continuation."""

import argparse
import dataclasses
import sys

from ..data import text
from ..decoding.sampling import Sampling
from ..runs import loading
from .common import add_device, add_fields, add_files, add_model, given, note, pick_device, utf8

FIELDS = dataclasses.fields(Sampling)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--prompt TEXT | --input FILE] [...]"
    add_model(parser)
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("--prompt", type=utf8, default="", metavar="TEXT", help="text to continue")
    add_files(prompts, "--input", r"continue each line of a file, writing \n for a line break")
    add_fields(parser.add_argument_group("sampling"), FIELDS, {"": vars(Sampling())})
    add_device(parser)


def run(args: argparse.Namespace) -> None:
    options = dataclasses.asdict(Sampling(**given(args, FIELDS)))
    prompts = [line for path in args.input or [] for line in text.read_lines(path)]
    generator = loading.load_generator(args.model, pick_device(args))
    if args.input:
        for written in generator.generate(prompts, **options):
            print(written.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r"))
        return
    notes: list[str] = []
    generator.note = notes.append  # at a terminal, it would land in the middle of the text
    for piece in generator.stream(args.prompt, **options):
        print(piece, end="", flush=True)
    if sys.stdout.isatty():
        print()
    for message in notes:
        note(message)
