"""Write a model for PyTorch: a folder that transformers loads, or a translator's state dict."""

import argparse

from ..inference import opening
from ..support.errors import note
from .common import add_model, own_class


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")


def run(args: argparse.Namespace) -> None:
    opening.load_with_tokenizer(args.model, "cpu", own_class(args)).export(args.out)
    note(f"wrote {args.out}")
