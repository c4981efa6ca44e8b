"""Training curves: a line for each group of runs, with a band for its seeds."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.text import printable
from ..runs import groups
from ..runs.folder import Folder
from ..support.errors import InputError
from ..support.fields import check_known
from .figures import grid, typed

History = list[dict[str, Any]]  # a run's rows of metrics
UNITS = {"valid_bleu": "BLEU", "valid_exact": "% exact"}
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆"}  # of the validation scores
LOSSES = {"valid_loss", "valid_cross_entropy"}


def plot_training(
    *runs: Any, metric: str | None = None, log: bool = False, labels: Sequence[Any] | None = None
) -> Any:
    """For run folders, or for what `mt.train` returned: the usual curves, or one `metric`.

    `labels` has one for each run. Runs with the same label share a line and a band.
    """
    if not runs:
        raise InputError("give at least one run")
    histories = {f"run {i}": [x] for i, x in enumerate(runs, 1) if isinstance(x, list)}
    folders = [x for x in runs if not isinstance(x, list)]
    if empty := [x for x in folders if not Folder(x).read_metrics()]:
        raise InputError(f"{empty[0]} has no metrics yet")
    if labels is not None:
        return training(by_label(runs, labels), metric, log)
    found = groups.grouped(folders)
    named = {label_of(x, found): [folder.read_metrics() for folder in x.folders] for x in found}
    return training(named | histories, metric, log)


def by_label(runs: Sequence[Any], labels: Any) -> dict[str, list[History]]:
    if isinstance(labels, str) or len(labels := list(labels)) != len(runs):
        raise InputError(f"labels must be a list with one for each of the {len(runs)} run(s)")
    found: dict[str, list[History]] = {}
    for run, label in zip(runs, labels, strict=True):
        history = run if isinstance(run, list) else Folder(run).read_metrics()
        found.setdefault(str(label), []).append(history)
    return found


def label_of(group: groups.Group, every: list[groups.Group]) -> str:
    """Its folders' name, such as runs/wide for runs/wide-1 and runs/wide-2, if no other has it."""
    paths = [str(folder.path) for folder in group.folders]
    stems = {x.rstrip("0123456789").rstrip("-_./" + os.sep) for x in paths}
    others = [str(folder.path) for x in every if x is not group for folder in x.folders]
    if len(paths) == 1:
        return paths[0]
    if len(stems) == 1 and not any(x.startswith(min(stems)) for x in others):
        return f"{min(stems)} ({len(paths)} seeds)"
    return f"{paths[0]} and {len(paths) - 1} more"


def draw(axis: Any, seeds: list[History], key: str, colour: str, **style: Any) -> Any:
    """The mean of the seeds, over a band from the least to the greatest, at the steps all have."""
    values = [{row["step"]: row[key] for row in history if key in row} for history in seeds]
    steps = [step for step in values[0] if all(step in x for x in values)]
    table = np.array([[x[step] for step in steps] for x in values], float)
    if len(seeds) > 1 and steps:
        axis.fill_between(steps, table.min(0), table.max(0), color=colour, alpha=0.2, lw=0)
    style = {"marker": "." if len(steps) < 30 else "", "markersize": 4, "lw": 1.2} | style
    return axis.plot(steps, table.mean(axis=0), color=colour, **style)[0]


def training(runs: dict[str, list[History]], metric: str | None = None, log: bool = False) -> Any:
    if empty := [name for name, seeds in runs.items() if not all(seeds)]:
        raise InputError(f"{empty[0]} has no metrics yet")
    keys = {key for seeds in runs.values() for history in seeds for row in history for key in row}
    if metric:
        check_known("metric", metric, sorted(keys))
        figure, (axes,) = grid(1, 1, 9, 4)
        lines = [draw(axes[0], x, metric, f"C{i}") for i, x in enumerate(runs.values())]
        axes[0].set_title(printable(metric), **typed())
    else:
        figure, axes, lines = usual_panels(list(runs.values()), keys)
    axes[0].set_yscale("log" if log else "linear")
    for axis in axes:
        axis.set_xlabel("step")
        axis.grid(alpha=0.3)
    place = (1.02, 1) if metric else (0, -0.2)  # beside the curves, or below them
    legend = axes[0].legend(lines, ["run"] * len(runs), loc="upper left", bbox_to_anchor=place)
    # Matplotlib would leave out a label that starts with "_", so the texts are set afterwards.
    for text, name in zip(legend.get_texts(), runs, strict=True):
        text.set(text=printable(name), **typed())
    return figure


def usual_panels(runs: list[list[History]], keys: set[str]) -> tuple[Any, Any, list[Any]]:
    """The loss, any validation scores, and the learning rate."""
    lines, scores = [], sorted(key for key in keys - LOSSES if key.startswith("valid_"))
    figure, (axes,) = grid(1, 3 if scores else 2, 11, 3.4 + 0.22 * len(runs), sharex=True)
    for i, seeds in enumerate(runs):
        lines.append(draw(axes[0], seeds, "loss", f"C{i}"))
        draw(axes[0], seeds, "valid_loss", f"C{i}", marker="o", lw=0, mfc="white")
        for key, marker in zip(scores, itertools.cycle(MARKERS)):
            draw(axes[1], seeds, key, f"C{i}", marker=marker)
        draw(axes[-1], seeds, "lr", f"C{i}")
    if scores:
        label_scores(axes[1], scores)
    axes[0].set_title("loss (circles: validation)")
    axes[-1].set_title("learning rate")
    return figure, axes, lines


def label_scores(axis: Any, keys: list[str]) -> None:
    units = [printable(UNITS.get(key, key.removeprefix("valid_"))) for key in keys]
    if len(units) > 1:
        units = [f"{MARKERS[x]} {unit}" for unit, x in zip(units, itertools.cycle(MARKERS))]
    axis.set_ylabel(", ".join(units), **typed())
    axis.set_title("validation score")
    if set(keys) <= set(UNITS):
        axis.set_ylim(0, 105 if "valid_exact" in keys else None)
