"""Comparing runs: the settings that differ, and the validation scores over each group of seeds."""

import math
import os
from typing import Any

from ..data.text import Note, printable
from ..runs import files, groups
from ..support.errors import InputError, log_note
from .table import Table


class Comparison(list[dict[str, Any]]):
    """A dict for each group of runs. It prints as a table."""

    def __repr__(self) -> str:
        metrics = dict.fromkeys(name for row in self for name in row["mean"])
        scores = {name: cells(self, name) for name in metrics}
        if any(row["without_a_model"] for row in self):
            scores["note"] = [
                f"{n} with no model" if (n := x["without_a_model"]) else "" for x in self
            ]
        table = Table(
            {"first run": row["folders"][0]}
            | {name: "-" if x is None else str(x) for name, x in row["settings"].items()}
            | {"runs": row["runs"], "parameters": row["parameters"] or "-"}
            | {name: column[i] for name, column in scores.items()}
            for i, row in enumerate(self)
        )
        return repr(table)


def compare(*runs: str | os.PathLike[str]) -> Comparison:
    """For run folders: what `minitransformer compare --json` prints, as a list."""
    return compared(runs, log_note)


def compared(runs: Any, note: Note) -> Comparison:
    if not runs or not all(isinstance(x, str | os.PathLike) for x in runs):
        raise InputError("give one or more run folders, as in compare(*folders)")
    found = groups.grouped(runs)
    names = groups.differing(found)
    for caution in groups.cautions(found):
        note(printable(caution))
    rows = [
        {"settings": {name: x.settings.get(name) for name in names}} | x.summary() for x in found
    ]
    return Comparison(files.without_nan(rows))


def cells(rows: list[dict[str, Any]], name: str) -> list[str]:
    """With enough digits to show each spread, and to tell the means apart."""
    pairs = [(row["mean"][name], row["std"][name]) for row in rows if row["mean"].get(name)]
    means, digits = {mean for mean, _ in pairs}, 4
    for mean, std in pairs:
        size = math.floor(math.log10(abs(mean))) + 1  # digits before the point
        digits = max(digits, min(size, 9), size - math.floor(math.log10(std)) if std else 0)
    while digits < 17 and len({f"{mean:.{digits}g}" for mean in means}) < len(means):
        digits += 1

    def cell(row: dict[str, Any]) -> str:
        if name not in row["mean"] or row["mean"][name] is None:
            return "-" if name not in row["mean"] or row["without_a_model"] else "not finite"
        std = row["std"][name]
        spread = "" if std is None else f" ± {std:.0f}" if std >= 10 else f" ± {std:.2g}"
        return f"{row['mean'][name]:.{min(digits, 17)}g}{spread}"

    return list(map(cell, rows))
