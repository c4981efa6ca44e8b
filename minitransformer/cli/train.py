"""Train a translator on aligned text, or a language model on running text or on answers."""

import argparse

from ..runs import settings
from ..runs.folder import Folder
from ..training.commands.setup import Command
from . import common


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --out DIR (--src FILE --tgt FILE | --pairs FILE | --text FILE) [...]"
    parser.epilog = "Another --preset, or --init, changes some defaults: see docs/commands.md."
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder to write")
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint")
    common.add_files(parser, "--config", "read settings from a TOML file, which flags override")
    about = "resume, but without the attributes of your class that could not be saved"
    common.add_own_class(parser).add_argument("--resume-anyway", action="store_true", help=about)
    common.add_device(parser, is_long=True)
    defaults = {"": settings.defaults_for({}), "--text": settings.defaults_for({"text": "-"})}
    common.add_settings(parser, settings.FIELDS, defaults)


def run(args: argparse.Namespace) -> None:
    paths = args.config if args.config and args.ranks.rank == 0 else []
    chosen = settings.merge(*map(settings.read_toml, paths), common.given(args, settings.FIELDS))
    command = Command(chosen, common.pick_device(args), args.ranks, common.own_class(args))
    command.train(Folder(args.out), "anyway" if args.resume_anyway else args.resume)
