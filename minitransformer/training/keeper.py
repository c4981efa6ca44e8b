"""What a run keeps: checkpoints, validated snapshots, and the model that `translate` uses."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..data.text import Note
from ..errors import InputError
from . import validation
from .folder import Folder, Run, Weights
from .precision import LossScale
from .step import Stepper
from .validation import Result


@dataclass
class Progress:
    """Where a run stands. The step fixes the place in the data and every random stream."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    history: list[Result] = field(default_factory=list)  # the scheduled validations


def buffers(stepper: Stepper) -> dict[str, Any]:
    return {
        "weights": stepper.flat.master,
        "mean": stepper.flat.mean,
        "square": stepper.flat.square,
    }


def restore(stepper: Stepper, arrays: Weights, about: dict[str, Any]) -> Progress:
    for prefix, flat in buffers(stepper).items():
        stepper.flat.load(flat, {name: arrays[f"{prefix}/{name}"] for name in stepper.flat.names})
    stepper.updates = about["updates"]
    stepper.scale = about["loss_scale"] and LossScale(**about["loss_scale"])
    progress = Progress(**about["progress"])
    progress.history = [Result(*row) for row in progress.history]
    return progress


@dataclass
class Keeper:
    """Rank 0's work between steps."""

    folder: Folder
    run: Run
    data: Dataset
    device: str
    stepper: Stepper
    progress: Progress
    note: Note
    published: int = 0  # the step whose weights we last wrote to model.safetensors

    def weights(self) -> Weights:
        return self.stepper.flat.named(self.stepper.flat.master)

    def snapshot(self, step: int) -> Weights:
        if step == self.progress.step:
            return self.weights()
        return self.folder.read_numbered("snapshots", step, self.run)[0]

    def check_finite(self, loss: float, weights_too: bool) -> None:
        arrays = buffers(self.stepper).values() if weights_too else ()
        if not np.isfinite(loss) or not all(np.isfinite(x.min() + x.max()) for x in arrays):
            saved = self.folder.steps_of("checkpoints")
            raise InputError(
                f"the loss or a weight is not finite by step {self.progress.step}; try a lower "
                "--lr-factor, a longer --warmup or --clip-norm"
                + (f". The checkpoint of step {saved[-1]} is whole" if saved else "")
            )

    def judge(self, weights: Weights, label: str) -> Result:
        result = validation.validate(weights, self.progress.step, self.run, self.data, self.device)
        self.check_finite(result.loss, weights_too=False)
        name = validation.score_name(self.run)
        self.note(f"{label}: validation loss {result.loss:.3f}, {name} {result.score:.2f}")
        return result

    def record(self, result: Result) -> None:
        self.folder.write_numbered("snapshots", result.step, self.run, self.weights())
        self.progress.history.append(result)

    def save(self) -> None:
        """Write a checkpoint. Only then prune, and publish the best weights so far."""
        stepper, progress, settings = self.stepper, self.progress, self.run.training
        arrays = {
            f"{prefix}/{name}": array
            for prefix, flat in buffers(stepper).items()
            for name, array in stepper.flat.named(flat).items()
        }
        self.folder.write_numbered(
            "checkpoints",
            progress.step,
            self.run,
            arrays,
            progress=dataclasses.asdict(progress),
            updates=stepper.updates,
            loss_scale=stepper.scale and dataclasses.asdict(stepper.scale),
        )
        kept = self.folder.steps_of("checkpoints")[-settings.keep_checkpoints :]
        self.folder.prune("checkpoints", set(kept))
        needed: set[int] = set()
        for step in kept:  # any of them may be resumed
            if past := [result for result in progress.history if result.step <= step]:
                needed |= {r.step for r in (validation.best_of(past), *past[-settings.average :])}
        self.folder.prune("snapshots", needed)

        best = validation.best_of(progress.history).step if progress.history else progress.step
        if best != self.published:
            self.folder.write_model(self.run, self.snapshot(best), f"step {best}")
            self.published = best

    def finish(self, last: Result | None) -> None:
        """Publish what validates best: one step's weights, or the average of the last few.

        A last step that is off the schedule stays out of the history, so that a run that
        is taken further ends as if it had never stopped.
        """
        results = list(self.progress.history)
        if not results or results[-1].step != self.progress.step:
            results.append(last or self.judge(self.weights(), f"step {self.progress.step}"))
        best = validation.best_of(results)
        weights, source = self.snapshot(best.step), f"step {best.step}"
        steps = [result.step for result in results[-self.run.training.average :]]
        if len(steps) > 1:
            averaged = validation.average(map(self.snapshot, steps))
            label = f"the average of {len(steps)} snapshots, steps {steps[0]} to {steps[-1]}"
            if self.judge(averaged, label).merit > best.merit:
                weights, source = averaged, label
        self.folder.write_model(self.run, weights, source)
        self.note(f"the model is {source}")
