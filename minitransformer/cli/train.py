"""Train a translator on aligned text, or a language model on running text or on answers."""

import argparse

from ..runs import settings
from ..runs.folder import Folder
from ..training import loop
from ..training.command import Command
from .common import (
    add_device,
    add_files,
    add_own_class,
    add_settings,
    given,
    note,
    own_class,
    pick_device,
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out DIR (--src FILE --tgt FILE | --pairs FILE | --text FILE) [...]"
    parser.epilog = "Another --preset, or --init, changes some defaults: see docs/commands.md."
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder to write")
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint")
    add_files(parser, "--config", "read settings from a TOML file, which flags override")
    add_own_class(parser)
    add_device(parser, is_long=True)
    defaults = {"": settings.defaults_for({}), "--text": settings.defaults_for({"text": "-"})}
    add_settings(parser, settings.FIELDS, defaults)


def run(args: argparse.Namespace) -> None:
    paths = args.config if args.config and args.ranks.rank == 0 else []
    chosen = settings.merge(*map(settings.read_toml, paths), given(args, settings.FIELDS))
    plan = Command(chosen, pick_device(args), args.ranks, own_class(args))
    loop.train(plan, Folder(args.out), args.resume, note)
