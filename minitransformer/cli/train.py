"""Train a translator on aligned text, or a language model on running text."""

import argparse

from ..runs import settings
from ..training import loop
from .common import add_device, add_fields, given, note, pick_device


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the run folder")
    parser.add_argument(
        "--config", metavar="FILE", action="append", help="settings in TOML; flags override them"
    )
    parser.add_argument("--resume", action="store_true", help="continue from the last checkpoint")
    add_device(parser)
    add_fields(parser, settings.FIELDS)


def run(args: argparse.Namespace) -> None:
    paths = args.config if args.config and args.ranks.rank == 0 else []
    chosen = settings.merge(*map(settings.read_toml, paths), given(args, settings.FIELDS))
    loop.train(args.out, chosen, pick_device(args), note, args.resume, args.ranks)
