"""Runs that differ only in their seed, taken together."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import files
from .changed_code import UNKNOWN
from .folder import Folder
from .formats import OWN_TASK, Run
from .settings import MAY_CHANGE, flatten
from .state import PREFIX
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
UNKNOWN_PROGRAM = (
    "a run of mt.train has a row to itself unless it gives experiment=, as in "
    'experiment={"decay": 5}, since nothing else shows what its functions did'
)


@dataclass
class Group:
    settings: dict[str, Any]
    is_known: bool  # whether those are all that could tell it from another experiment
    folders: list[Folder] = field(default_factory=list)
    seeds: list[int] = field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        """Of the kept models. The standard deviation is the sample's, so one run has none.

        A score that one of the runs lacks, or that is not finite, has a mean of NaN.
        """
        rows = list(map(results_of, self.folders))
        names = dict.fromkeys(name for row in rows for name in row)
        columns = {name: [row.get(name, math.nan) for row in rows] for name in names}
        finite = {name: x for name, x in columns.items() if all(map(math.isfinite, x))}
        return {
            "runs": len(rows),
            "folders": [str(folder.path) for folder in self.folders],
            "without_a_model": sum(not folder.model.exists() for folder in self.folders),
            "parameters": parameters_of(self.folders[0]),
            "mean": dict.fromkeys(names, math.nan)
            | {k: statistics.fmean(x) for k, x in finite.items()},
            "std": dict.fromkeys(names)
            | {k: statistics.stdev(x) for k, x in finite.items() if x[1:]},
        }


def grouped(paths: Sequence[Any]) -> list[Group]:
    """Runs form a group if all that they record is equal, but for their seeds, which differ."""
    groups: list[Group] = []
    for folder in {Folder(x).path.resolve(): Folder(x) for x in paths}.values():
        run = folder.read_run()
        settings, seed = recorded_by(run), run.training.seed
        is_known = run.task != OWN_TASK or run.experiment is not None
        is_known &= UNKNOWN not in run.changed_code.values() or run.experiment is not None
        alike = (x for x in groups if is_known and x.is_known and x.settings == settings)
        group = next((x for x in alike if seed not in x.seeds), None)
        if group is None:
            groups.append(group := Group(settings, is_known))
        group.folders.append(folder)
        group.seeds.append(seed)
    return groups


def recorded_by(run: Run) -> dict[str, Any]:
    values = flatten(run.model, run.training) if run.model else vars(run.training)
    found = {name: x for name, x in values.items() if name not in IGNORED} | run.own | run.setup
    is_by_seed = run.task == "copy" and run.begun_in < 4
    digests = {"data": "" if is_by_seed else run.data_sha256, "vocabulary": run.tokenizer_sha256}
    digests |= {"init": run.init_sha256 or "", **run.changed_code}
    found |= {"task": run.task} | {name: x[:8] or None for name, x in digests.items()}
    given = run.experiment or {}
    hidden = {f"recorded {k}": found[k] for k, x in given.items() if found.get(k, x) != x}
    return given | {name: x for name, x in found.items() if name not in given} | hidden


def differing(groups: list[Group]) -> list[str]:
    names = {name: None for group in groups for name in group.settings}
    first = groups[0].settings
    return [name for name in names if any(x.settings.get(name) != first.get(name) for x in groups)]


def cautions(groups: list[Group]) -> Iterator[str]:
    for name in filter(INCOMPARABLE.get, differing(groups)):
        yield f"not comparable: {INCOMPARABLE[name]}"
    if len(groups) > 1 and any(
        x.settings.get("task") == OWN_TASK and not x.is_known for x in groups
    ):
        yield UNKNOWN_PROGRAM
    for i, group in enumerate(groups):
        if same := [
            x for x in groups[:i] if x.is_known and group.is_known and x.settings == group.settings
        ]:
            pair = f"{same[0].folders[0].path} and {group.folders[0].path}"
            yield f"{pair} record the same settings, and are shown apart, as a seed repeats"
        for folder in group.folders:
            if not folder.model.exists():
                yield f"{folder.path} has no model: it diverged or stopped before its first save"
            elif folder.about_model().get("finished", True) is None:
                yield f"{folder.path} has not finished"


def results_of(folder: Folder) -> dict[str, float]:
    scores = folder.about_model()["scores"] if folder.model.exists() else {}
    found, rows = {VALID + name: score for name, score in scores.items()}, folder.read_metrics()
    return found | ({"seconds": rows[-1]["seconds"]} if rows else {})


def parameters_of(folder: Folder) -> int | None:
    if (count := folder.read_run().own.get("parameters")) or not folder.model.exists():
        return count
    with files.opened(folder.model) as file:
        names = [name for name in file.keys() if not name.startswith(PREFIX)]  # noqa: SIM118
        return sum(math.prod(file.get_slice(name).get_shape()) for name in names)
