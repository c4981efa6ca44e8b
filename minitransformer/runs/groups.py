"""Runs that differ only in their seed, taken together."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import files
from .folder import Folder
from .formats import Run
from .settings import MAY_CHANGE, flatten
from .upgrade import VALID

# The rest of MAY_CHANGE alters no result. Files count by their content.
IGNORED = {"seed", "init", *MAY_CHANGE} - {"steps", "epochs", "patience"}
INCOMPARABLE = {
    "task": "they are of different tasks, so no score can be compared",
    "data": "they have other training or validation data, so their scores may not be comparable",
    "vocabulary": "they have other tokenizers, so their losses for each token cannot be compared",
    "smoothing": "their smoothing differs, so compare valid_cross_entropy, and not valid_loss",
    "bleu_tokenize": "they cut words differently for BLEU, so it cannot be compared",
}


@dataclass
class Group:
    settings: dict[str, Any]
    folders: list[Folder] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """Of the kept models. The standard deviation is the sample's, so one run has none."""
        rows = list(map(results_of, self.folders))
        columns = {key: [x[key] for x in rows] for key in rows[0] if all(key in x for x in rows)}
        return {
            "runs": len(rows),
            "folders": [str(folder.path) for folder in self.folders],
            "parameters": parameters_of(self.folders[0]),
            "mean": {name: statistics.fmean(x) for name, x in columns.items()},
            "std": {name: statistics.stdev(x) if x[1:] else None for name, x in columns.items()},
        }


def grouped(paths: Sequence[Any]) -> list[Group]:
    """Two runs with one seed are never a group: a program may differ in what no run records."""
    groups: list[Group] = []
    for folder in {Folder(x).path.resolve(): Folder(x) for x in paths}.values():
        run = folder.read_run()
        settings, seed = settings_of(run, folder), run.training.seed
        fits = [x for x in groups if x.settings == settings and seed not in x.seeds]
        group = fits[0] if fits else Group(settings)
        groups += [] if fits else [group]
        group.folders.append(folder)
        group.seeds.append(seed)
    return groups


def settings_of(run: Run, folder: Folder) -> dict[str, Any]:
    values = flatten(run.model, run.training) if run.model else vars(run.training)
    found = {name: x for name, x in values.items() if name not in IGNORED} | run.own
    if "optimizer" in run.own:  # a program's optimizer has its rate, which only the metrics show
        found["lr"] = next((row["lr"] for row in folder.read_metrics()), None)
    is_by_seed = run.task == "copy" and run.begun_in < 4
    digests = {"data": "" if is_by_seed else run.data_sha256, "vocabulary": run.tokenizer_sha256}
    digests |= {"init": run.init_sha256 or "", **run.changed_code}
    return found | {"task": run.task} | {name: x[:8] or None for name, x in digests.items()}


def differing(groups: list[Group]) -> list[str]:
    names = {name: None for group in groups for name in group.settings}
    first = groups[0].settings
    return [name for name in names if any(x.settings.get(name) != first.get(name) for x in groups)]


def cautions(groups: list[Group]) -> Iterator[str]:
    for name in filter(INCOMPARABLE.get, differing(groups)):
        yield f"not comparable: {INCOMPARABLE[name]}"
    for i, group in enumerate(groups):
        if same := [x for x in groups[:i] if x.settings == group.settings]:
            pair = f"{same[0].folders[0].path} and {group.folders[0].path}"
            yield f"{pair} record the same settings and seed, and are shown apart"
        for folder in group.folders:
            if folder.about_model().get("finished", True) is None:
                yield f"{folder.path} has not finished"


def results_of(folder: Folder) -> dict[str, float]:
    found = {VALID + name: score for name, score in folder.about_model()["scores"].items()}
    rows = folder.read_metrics()
    return found | ({"seconds": rows[-1]["seconds"]} if rows else {})


def parameters_of(folder: Folder) -> int:
    with files.opened(folder.model) as file:
        stored = sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    return int(folder.read_run().own.get("parameters", stored))
