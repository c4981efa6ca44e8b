"""Continue a prompt with a language model. It prints only the continuation."""

import argparse
import dataclasses
import sys
from collections.abc import Iterable
from typing import Any

from ..data import chat, text
from ..decoding.sampling import Sampling
from ..inference import opening
from ..inference.generator import Generator
from ..support.errors import InputError, note
from . import common

FIELDS = dataclasses.fields(Sampling)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--prompt TEXT | --input FILE] [...]"
    common.add_model(parser)
    prompts = parser.add_mutually_exclusive_group()
    prompts.add_argument("--prompt", type=common.utf8, metavar="TEXT", help="text to continue")
    common.add_files(
        prompts, "--input", r"continue each line of a file, writing \n for a line break"
    )
    about = "reply through the model's chat template; with no prompt, hold a conversation"
    parser.add_argument("--chat", action="store_true", help=about)
    common.add_fields(parser.add_argument_group("sampling"), FIELDS, {"": vars(Sampling())})
    common.add_device(parser, is_long=True)


def run(args: argparse.Namespace) -> None:
    options = dataclasses.asdict(Sampling(**common.given(args, FIELDS)))
    prompts = [line for path in args.input or [] for line in text.read_lines(path)]
    generator = opening.load_generator(args.model, common.pick_device(args), common.own_class(args))
    if args.chat and args.prompt is None and not args.input:
        converse(generator, options)
    elif args.input or options["samples"] > 1:
        prompts = prompts if args.input else [args.prompt or ""]
        if args.chat:
            ids = [chat.prompt_ids(generator.tokenizer, [said("user", x)]) for x in prompts]
            ends = chat.ends_of(generator.tokenizer)
            texts = generator.texts_after(ids, Sampling(**options), ends)
        else:
            texts = generator.generate(prompts, **options)
        for written in texts:
            print(written.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r"))
    elif args.chat:
        show(generator, generator.reply([said("user", args.prompt)], options), "\n")
    else:
        pieces = generator.stream(args.prompt or "", **options)
        show(generator, pieces, "\n" if sys.stdout.isatty() else "")


def said(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def show(generator: Generator, pieces: Iterable[str], end: str) -> str:
    """Print each piece as it comes, and return them all."""
    notes: list[str] = []
    generator.note, shown = notes.append, []  # a note would land in the middle of the text
    for piece in pieces:
        print(piece, end="", flush=True)
        shown.append(piece)
    print(end=end, flush=True)
    for message in notes:
        note(message)
    return "".join(shown)


def converse(generator: Generator, options: dict[str, Any]) -> None:
    """Each line of standard input is the user's next turn."""
    chat.template_of(generator.tokenizer)  # if there is none, say so before anything is typed
    if sys.stdin is None:
        raise InputError("standard input is closed; give --prompt or --input")
    if sys.stdin.isatty():
        note("type a message and press Enter; Ctrl-C ends the conversation")
    messages = []
    for block in text.decode_blocks(sys.stdin.buffer, "standard input"):
        for line in filter(None, map(str.strip, block)):
            messages.append(said("user", line))
            reply = show(generator, generator.reply(messages, options), "\n")
            messages.append(said("assistant", reply))
