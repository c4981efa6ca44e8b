"""Compare runs: the settings that differ, and the validation scores over each group of seeds."""

import argparse
import json

from ..explain.comparison import compared
from ..support.errors import note


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="RUN", nargs="+", help="a run folder")
    parser.add_argument("--json", action="store_true", help="print one object for each group")


def run(args: argparse.Namespace) -> None:
    rows = compared(args.dirs, note)
    print(json.dumps(rows, indent=2) if args.json else rows)
