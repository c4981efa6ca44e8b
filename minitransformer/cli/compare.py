"""Compare runs: the settings that differ, and the validation scores over each group of seeds."""

import argparse
import json
from typing import Any

from ..data.text import printable
from ..explain.table import Table
from ..runs import groups
from ..support.errors import note


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dirs", metavar="RUN", nargs="+", help="a run folder")
    parser.add_argument("--json", action="store_true", help="print one object for each group")


def run(args: argparse.Namespace) -> None:
    found = groups.grouped(args.dirs)
    names = groups.differing(found)
    rows = [{"settings": {name: x.settings.get(name) for name in names}} for x in found]
    rows = [row | group.summary() for row, group in zip(rows, found, strict=True)]
    for caution in groups.cautions(found):
        note(caution)
    print(json.dumps(rows, indent=2) if args.json else table_of(rows))


def table_of(rows: list[dict[str, Any]]) -> Table:
    metrics = dict.fromkeys(name for row in rows for name in row["mean"])
    return Table(
        {"first run": printable(row["folders"][0])}
        | {name: "-" if x is None else printable(str(x)) for name, x in row["settings"].items()}
        | {"runs": row["runs"], "parameters": row["parameters"]}
        | {name: cell(row["mean"].get(name), row["std"].get(name)) for name in metrics}
        for row in rows
    )


def cell(mean: float | None, std: float | None) -> str:
    if mean is None:
        return "-"
    digits = 0 if abs(mean) > 100 else 2 if abs(mean) >= 10 else 4
    return f"{mean:.{digits}f}" + ("" if std is None else f" ± {std:.{digits}f}")
