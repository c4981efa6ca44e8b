"""Flags and messages that the commands share."""

import argparse
import dataclasses
import functools
import importlib.util
import os
import sys
from collections.abc import Iterable
from typing import Any

from ..kernels import use_kernels
from ..kernels.edits import edited_files
from ..runs.built_in import MODELS
from ..support import backend
from ..support.errors import InputError, note
from ..support.fields import flag, kind_of, shown
from ..support.modes import Mode

Fields = Iterable[dataclasses.Field[Any]]
Defaults = dict[str, dict[str, Any]]  # the settings of a plain run, and of others by their flag

# --help lists these settings first. Of the rest, each one named here starts a heading.
FIRST = ("src", "tgt", "pairs", "text", "preset", "steps", "epochs")
HEADINGS = {
    **dict.fromkeys(["src", "columns"], "data"),
    **dict.fromkeys(["init", "freeze", "chat"], "fine-tuning"),
    "seed": "training",
    "optimizer": "optimizer and learning rate",
    "precision": "speed and memory",
    "valid_every": "validation and checkpoints",
    "encoder_layers": "the model",
    "norm": "a language model only",
}
REPEATS = "; may be repeated"


def utf8(argument: str) -> str:
    """Text from the command line, whatever the locale."""
    try:
        return os.fsencode(argument).decode()
    except UnicodeDecodeError:
        raise argparse.ArgumentTypeError("the text is not valid UTF-8") from None


def add_model(parser: argparse.ArgumentParser) -> None:
    about = "a run folder, a folder in Hugging Face's layout, or hf:OWNER/NAME[@REVISION]"
    parser.add_argument("model", metavar="MODEL", help=about)
    add_own_class(parser)


def add_own_class(parser: argparse.ArgumentParser) -> Any:
    about = "your subclass of Transformer or LanguageModel; this runs the file"
    group = parser.add_argument_group("your own class")
    group.add_argument("--model", dest="own_class", metavar="FILE.py:CLASS", help=about)
    return group


def own_class(args: argparse.Namespace) -> type | None:
    """The class that --model names. Only this flag ever makes a command run a user's code."""
    if args.own_class is None:
        return None
    path, _, name = args.own_class.rpartition(":")
    if not path.endswith(".py") or not name.isidentifier():
        raise InputError(f"--model must be like FILE.py:CLASS, not {args.own_class}")
    if not os.path.isfile(path):
        raise InputError(f"{path} is missing")
    sys.path.append(os.path.dirname(os.path.abspath(path)))  # it may import its neighbours
    spec: Any = importlib.util.spec_from_file_location("your_model", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    kind = getattr(module, name, None)
    if not (isinstance(kind, type) and issubclass(kind, MODELS)):
        raise InputError(f"{path} has no subclass of Transformer or LanguageModel named {name}")
    return kind


def add_command(commands: Any, name: str, about: str | None) -> argparse.ArgumentParser:
    return commands.add_parser(name, help=about, description=about)


def add_files(parser: Any, name: str, about: str, required: bool = False) -> None:
    about += REPEATS
    parser.add_argument(name, metavar="FILE", action="append", required=required, help=about)


def add_device(parser: argparse.ArgumentParser, usual: str = "off", is_long: bool = False) -> None:
    """A command that `is_long` asks for the kernels on its user's behalf."""
    group = parser.add_argument_group("device")
    about = "cpu, cuda or cuda:N; auto takes a GPU if one works (default: %(default)s)"
    group.add_argument("--device", default="auto", help=about)
    default = "on, unless --model is given or a source file was edited" if is_long else usual
    about = f"run the fast kernels in place of the plain code (default: {default})"
    group.add_argument("--kernels", action=argparse.BooleanOptionalAction, help=about)
    parser.set_defaults(is_long=is_long)


def kernel_choice(args: argparse.Namespace) -> tuple[bool | None, str]:
    """What to give `use_kernels`, and the same in words."""
    if getattr(args, "kernels", None) is not None:
        return args.kernels, "on" if args.kernels else "off"
    if not getattr(args, "is_long", False):
        return False, "off"
    if args.own_class:
        return False, "off, because of --model"
    if edited := edited_files():
        return False, f"off, because {min(edited)} was edited"
    return None, "on"


def kernels_for(args: argparse.Namespace) -> Mode:
    return use_kernels(kernel_choice(args)[0])


def pick_device(args: argparse.Namespace, kernels: str = "") -> str:
    """The device that --device means. Only `auto` ever falls back to the CPU."""
    device, ranks, notes = args.device, args.ranks, []
    try:
        if device in ("auto", "cuda"):
            device = ranks.own_gpu()
        backend.namespace(device)
    except InputError as error:
        if args.device != "auto":
            raise
        device = "cpu"
        if importlib.util.find_spec("cupy"):  # whoever installed it wants to know why it is idle
            notes = [f"not using a GPU: {error}"]
    if device != "cpu":
        notes = ["CuPy compiles each GPU kernel at its first use, so a first run is slow to start"]
    if ranks.rank == 0:
        note("\n".join([f"device: {device}, kernels: {kernels or kernel_choice(args)[1]}", *notes]))
    return str(device)


def add_settings(parser: argparse.ArgumentParser, fields: Fields, defaults: Defaults) -> None:
    """A run's settings, under their headings."""
    group_for, heading = functools.cache(parser.add_argument_group), None
    for field in fields:
        heading = HEADINGS.get(field.name, heading)
        add_fields(parser if field.name in FIRST else group_for(heading), [field], defaults)


def add_fields(group: Any, fields: Fields, defaults: Defaults) -> None:
    """One flag for each setting. A flag that is not given leaves no trace in the result."""
    for field in fields:
        kind, many = kind_of(field), field.metadata.get("many")
        how = {"type": kind, "metavar": metavar(field), "action": "append" if many else "store"}
        how = {"action": argparse.BooleanOptionalAction} if kind is bool else how
        about = field.metadata["help"] + (REPEATS if many else "") + default_note(field, defaults)
        group.add_argument(flag(field.name), default=argparse.SUPPRESS, help=about, **how)


def metavar(field: dataclasses.Field[Any]) -> str:
    if choices := field.metadata.get("choices"):
        return "{" + ",".join(choices) + "}"
    return field.metadata.get("metavar", {int: "N", float: "X", str: "FILE"}.get(kind_of(field)))


def default_note(field: dataclasses.Field[Any], defaults: Defaults) -> str:
    """Such as " (default: noam; with --text: cosine)"."""
    found = {how: shown(field, x[field.name]) for how, x in defaults.items() if field.name in x}
    usual = next(iter(found.values()))
    others = "".join(f"; with {how}: {x}" for how, x in found.items() if x != usual)
    return f" (default: {usual}{others})" if others or usual != "none" else ""


def given(args: argparse.Namespace, fields: Fields) -> dict[str, Any]:
    values = {field.name: getattr(args, field.name) for field in fields if field.name in args}
    return {name: x[0] if isinstance(x, list) and len(x) == 1 else x for name, x in values.items()}


def check_out(path: str) -> None:
    """Find a file that cannot be written before the work, and not after it."""
    folder = os.path.dirname(path) or "."
    if os.path.isdir(path) or not os.path.isdir(folder):
        cause = "it is a folder" if os.path.isdir(path) else f"there is no folder {folder}"
        raise InputError(f"cannot write {path}: {cause}")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")
