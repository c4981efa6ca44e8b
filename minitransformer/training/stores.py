"""Where a run's record goes: to memory alone, or to a run folder."""

from typing import Any

from ..data.text import Note
from ..runs.built_in import Weights, weights_of
from ..runs.folder import Folder
from ..runs.formats import Run
from ..runs.state import Saved, State
from . import checkpoints, validations
from .checkpoints import Checkpoint
from .job import Job
from .kept_model import KeptModel
from .validations import Progress, Result


class Memory:
    """The metrics, and the validated weights that may yet make the final model."""

    def __init__(self, job: Job, note: Note) -> None:
        self.job, self.note, self.progress = job, note, Progress()
        self.state = State(job.model, job.optimizer)
        self.rows: list[dict[str, Any]] = []
        self.snapshots: dict[int, Weights] = {}

    def add_row(self, row: dict[str, Any], sync: bool) -> None:
        self.rows.append(row)

    def amend_row(self, more: dict[str, Any]) -> None:
        self.rows = [x | more if x["step"] == self.progress.step else x for x in self.rows]

    def add_snapshot(self, weights: Weights) -> None:
        self.snapshots[self.progress.step] = weights

    def weights_at(self, step: int) -> Weights:
        """With the rest of the model's state."""
        if step != self.progress.step or self.has_snapshot(step):
            return self.snapshot(step)  # which is from before validation, as that may change it
        return weights_of(self.job.model) | self.state.of_the_model().as_arrays()

    def has_snapshot(self, step: int) -> bool:
        return step in self.snapshots

    def snapshot(self, step: int) -> Weights:
        return self.snapshots[step]

    def results(self) -> list[Result]:
        """The validations whose weights are at hand."""
        return [x for x in self.progress.history if x.step in self.snapshots]

    def is_due(self, step: int) -> bool:
        """Whether this step must have a checkpoint."""
        return False

    def last_checkpoint(self) -> int | None:
        return None

    def save(self, latest: Result | None) -> None:
        needed = validations.worth_keeping(self.results(), self.job.settings.average)
        self.snapshots = {step: self.snapshots[step] for step in needed}

    def publish(self, weights: Weights, source: str, result: Result | None) -> None:
        """Keep the final model."""


class Disk(Memory):
    """A run folder has checkpoints too. With one, the job goes on from there."""

    def __init__(
        self, job: Job, folder: Folder, run: Run, checkpoint: Checkpoint | None, note: Note
    ) -> None:
        super().__init__(job, note)
        self.folder, self.run = folder, run
        self.unsaved: set[str] = set()  # that a note has named
        if checkpoint:
            self.progress = checkpoints.restore(job, self.state, *checkpoint)
        # Only a cooldown that moves with the run's end needs a checkpoint at its start.
        start, end = job.settings.cooldown_start, job.settings.cooldown_end
        self.cooldown = [start, end] if run.training.cooldown and end else []
        if job.ranks.rank == 0:
            # A resumed run is about to write the later rows again.
            self.rows = [x for x in folder.read_metrics() if x["step"] <= self.progress.step]
            folder.write_metrics(self.rows)
            self.kept = KeptModel(folder, run, job.task.select, self.progress.step, note)

    def add_row(self, row: dict[str, Any], sync: bool) -> None:
        super().add_row(row, sync)
        self.folder.append_metrics(row, sync)

    def amend_row(self, more: dict[str, Any]) -> None:
        super().amend_row(more)
        self.folder.write_metrics(self.rows)

    def add_snapshot(self, weights: Weights) -> None:
        self.folder.write_numbered("snapshots", self.progress.step, self.run, weights)

    def snapshot(self, step: int) -> Weights:
        return self.folder.read_numbered("snapshots", step, self.run)[0]

    def has_snapshot(self, step: int) -> bool:
        is_validated = any(x.step == step for x in self.progress.history)
        return is_validated and self.folder.numbered("snapshots", step).exists()

    def results(self) -> list[Result]:
        steps = {*self.folder.steps_of("snapshots"), self.progress.step}
        return [x for x in self.progress.history if x.step in steps]

    def is_due(self, step: int) -> bool:
        return step % self.job.settings.save_every == 0 or step in self.cooldown[:1]

    def last_checkpoint(self) -> int | None:
        return max(self.folder.steps_of("checkpoints"), default=None)

    def save(self, latest: Result | None) -> None:
        """Write a checkpoint. Only then prune, and publish the best weights so far."""
        folder, step, settings = self.folder, self.progress.step, self.job.settings
        arrays, about = checkpoints.capture(self.job, self.progress, self.state)
        if names := [x for x in Saved.among(arrays).unsaved if x not in self.unsaved]:
            self.unsaved.update(names)
            self.note(
                f"{', '.join(names)} changed in training, and cannot be saved; the weights are, "
                "but to resume exactly, give its class get_extra_state and set_extra_state"
            )
        about["cooldown"] = self.cooldown or None
        folder.write_numbered("checkpoints", step, self.run, arrays, **about)
        kept = {*folder.steps_of("checkpoints")[-settings.keep_checkpoints :], *self.cooldown[:1]}
        folder.prune("checkpoints", kept)
        results, needed = self.results(), set[int]()
        for resumed in folder.steps_of("checkpoints"):  # any of them may be
            past = [result for result in results if result.step <= resumed]
            needed |= validations.worth_keeping(past, settings.average)
        folder.prune("snapshots", needed)

        if latest and latest.step == step:  # even if it is off the schedule
            results.append(latest)
        best = validations.best_of(results) if results else None
        if self.kept.gives_way_to(best):
            step = best.step if best else step
            self.kept.replace(self.weights_at(step), f"step {step}", best)

    def publish(self, weights: Weights, source: str, result: Result | None) -> None:
        self.kept.replace(weights, source, result, finished=self.progress.step)
