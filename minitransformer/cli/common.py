"""Flags and messages that the commands share."""

import argparse
import dataclasses
import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from ..support import backend
from ..support.errors import InputError
from ..support.fields import kind_of


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def utf8(argument: str) -> str:
    """Text from the command line, whatever the locale."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeDecodeError:
        raise argparse.ArgumentTypeError("the text is not valid UTF-8") from None


def add_model(parser: argparse.ArgumentParser) -> None:
    about = "a run folder, a folder in Hugging Face's layout, or hf:OWNER/NAME"
    parser.add_argument("model", metavar="MODEL", help=about)


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    parser.add_argument(
        "--kernels",
        action=argparse.BooleanOptionalAction,
        help="use the fast kernels, or only the readable rules (default: on for cpu, off for cuda)",
    )


def pick_device(args: argparse.Namespace) -> str:
    """The device that --device means. Only `auto` ever falls back to the CPU."""
    device, ranks = args.device, args.ranks
    try:
        if device in ("auto", "cuda"):
            device = ranks.own_gpu()
        backend.namespace(device)
    except InputError as error:
        if args.device != "auto":
            raise
        # Someone who installed CuPy wants to know why it is not used.
        device = "cpu"
        if "cupy" in sys.modules and ranks.rank == 0:
            note(f"not using a GPU: {error}")
    if ranks.rank == 0:
        note(f"device: {device}")
    return str(device)


def add_fields(parser: argparse.ArgumentParser, fields: Iterable[dataclasses.Field[Any]]) -> None:
    """One flag for each setting. A flag that is not given leaves no trace in the result."""
    for field in fields:
        kind, text = kind_of(field), field.metadata["help"]
        if choices := field.metadata.get("choices"):
            text += f": {', '.join(choices)}"
        if field.default is not None:
            text += f" (default: {field.default})"
        how: dict[str, Any] = {"type": kind, "metavar": {int: "N", float: "X"}.get(kind, "TEXT")}
        how = {"action": argparse.BooleanOptionalAction} if kind is bool else how
        if field.metadata.get("many"):
            how, text = how | {"action": "append"}, text + "; may be repeated"
        parser.add_argument(
            "--" + field.name.replace("_", "-"), default=argparse.SUPPRESS, help=text, **how
        )


def given(args: argparse.Namespace, fields: Iterable[dataclasses.Field[Any]]) -> dict[str, Any]:
    values = {field.name: getattr(args, field.name) for field in fields if field.name in args}
    return {name: x[0] if isinstance(x, list) and len(x) == 1 else x for name, x in values.items()}
