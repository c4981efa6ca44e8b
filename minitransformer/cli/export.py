"""Write a model for PyTorch: a folder that transformers loads, or a translator's state dict."""

import argparse
from pathlib import Path

from ..runs import loading
from ..runs.export import export
from .common import add_model, note


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")


def run(args: argparse.Namespace) -> None:
    export(loading.load(args.model), Path(args.out))
    note(f"wrote {args.out}")
