"""What a run keeps: metrics, checkpoints, validated snapshots, and the model that is published."""

import sys
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.text import Note
from ..nn.module import evaluating
from ..runs.folder import VALID, Folder, Run, Weights, build_model
from ..runs.formats import OWN_TASK
from ..support import backend, streams
from ..support.errors import InputError
from . import checkpoints, history
from .history import Progress, Result
from .kept_model import KeptModel
from .signals import Interrupted, Signals
from .step import Stepper


@dataclass
class Recorder:
    """The work between steps. Rank 0 alone does it."""

    folder: Folder
    run: Run
    stepper: Stepper
    progress: Progress
    signals: Signals
    note: Note
    steps_per_epoch: int
    status: str = ""  # for the progress bar
    losses: list[tuple[Any, int]] = field(default_factory=list)  # not yet read, with their tokens
    line: dict[str, Any] = field(default_factory=dict)  # of metrics, not yet written
    latest: Result | None = None

    def __post_init__(self) -> None:
        self.settings, self.leads = self.stepper.settings, self.stepper.ranks.rank == 0
        self.is_own = self.run.task == OWN_TASK  # which has no epochs, tokens or flags
        every = self.settings.valid_every or self.steps_per_epoch
        self.valid_every = every if self.stepper.task.select else sys.maxsize
        # Only a cooldown that moves with the run's end needs a checkpoint at its start.
        start, end = self.settings.cooldown_start, self.settings.cooldown_end
        self.cooldown = [start, end] if self.run.training.cooldown and end else None
        self.cools_from = start if self.cooldown else None
        if self.leads:
            select, step = self.stepper.task.select, self.progress.step
            self.kept = KeptModel(self.folder, self.run, select, step, self.note)
        self.began = time.perf_counter()
        self.stalled = history.out_of_patience(self.progress.history, self.settings.patience)

    def count(self, step: int, loss: Any, tokens: int) -> None:
        self.progress.step = step
        if self.leads:
            self.losses.append((loss, tokens))

    def read_losses(self) -> None:
        """Start this step's line of metrics. Only here do we wait for the device."""
        if not self.losses:
            return
        progress, stepper = self.progress, self.stepper
        tokens = sum(count for _, count in self.losses)
        total = sum(backend.widen(x) * count for x, count in self.losses)
        loss = float(backend.to_numpy(total)) / tokens
        seconds, self.losses = time.perf_counter() - self.began, []
        progress.tokens, progress.seconds = progress.tokens + tokens, progress.seconds + seconds
        if progress.step == 1 and not np.isfinite(loss):  # so the rate is not to blame
            suspect = f"the weights of {self.settings.init}" if self.settings.init else "the model"
            cause = f"the loss is not finite before any update, in {self.settings.precision}"
            raise InputError(f"{cause}; check {suspect}")
        self.check_finite(loss)
        lr = stepper.optimizer.lr
        rate = float(lr(max(stepper.optimizer.steps, 1)) if callable(lr) else lr)
        speed = f"{tokens / seconds:,.0f} {'steps' if self.is_own else 'tokens'}/s"
        self.status = f"loss {loss:.3f}, rate {rate:.2e}, {speed}"
        self.line = {
            "step": progress.step,
            "epoch": round(progress.step / self.steps_per_epoch, 4),
            "loss": loss,
            "lr": rate,
            "tokens": progress.tokens,
            "seconds": round(progress.seconds, 6),
            **({"loss_scale": stepper.master.loss_scale} if stepper.master.scale else {}),
        }
        if self.is_own:
            del self.line["epoch"], self.line["tokens"]

    def check_finite(self, *values: Any) -> None:
        if not all(np.isfinite(np.min(x) + np.max(x)) for x in values):
            saved = self.folder.steps_of("checkpoints")
            rate = "--lr" if self.settings.lr else "--lr-factor"
            advice = f"a new --out, with a lower {rate}, a longer --warmup or --clip-norm 1"
            if self.is_own:
                advice = "a new folder, with a lower rate or with max_grad_norm=1"
            raise InputError(
                f"the loss or a weight is not finite by step {self.progress.step}; "
                f"start again in {advice}"
                + (f". The checkpoint of step {saved[-1]} is whole" if saved else "")
            )

    def validate(self) -> None:
        """A last step that is off the schedule stays out of the history, so that a run that
        is taken further ends as if it had never stopped."""
        if self.leads and self.stepper.task.select:
            self.read_losses()
            step, weights = self.progress.step, self.stepper.master.arrays()
            self.check_finite(*(weights[name] for name in self.stepper.master.named))
            epoch = "" if self.is_own else f", epoch {round(step / self.steps_per_epoch, 4):g}"
            if result := self.evaluate(weights, f"step {step}{epoch}"):
                self.latest = result
                self.line |= metrics_of(result)
                if step % self.valid_every == 0:
                    self.folder.write_numbered("snapshots", step, self.run, weights)
                    self.progress.history.append(result)
        stalled = history.out_of_patience(self.progress.history, self.settings.patience)
        self.stalled = self.stepper.ranks.share(stalled)

    def evaluate(self, weights: Weights, label: str) -> Result | None:
        """With dropout off. None if a signal cut it short.

        Our models are built anew, in float32. A program's own is only asked about its present self.
        """
        task, model = self.stepper.task, self.stepper.model
        if not self.is_own:
            model = build_model(self.run, weights, type(model))
            model.to(self.stepper.parameters[0].device)
        seed = [self.settings.seed, 0, 0, 2]  # every validation draws the same numbers
        with evaluating(model.modules()), streams.using(seed), np.errstate(all="ignore"):
            if (found := self.signals.unless_stopped(lambda: task.validate(model))) is None:
                return None
        result = Result(self.progress.step, found, task.select)
        self.check_finite(result.loss)
        others = "".join(f", {name} {x:.2f}" for name, x in found.items() if name != "loss")
        self.note(f"{label}: validation loss {result.loss:.3f}{others}")
        return result

    def catch_up(self) -> None:
        """Make the validation that a signal cut short, if that is where the run stopped."""
        step, done = self.progress.step, [result.step for result in self.progress.history]
        if step and step % self.valid_every == 0 and step not in done:
            self.validate()
            if self.leads and self.latest:
                self.folder.amend_metrics(step, metrics_of(self.latest))
                self.save()
            self.began = time.perf_counter()

    def is_due(self, step: int) -> bool:
        """Whether this step must have a checkpoint."""
        return step % self.settings.save_every == 0 or step == self.cools_from

    def log(self, save: bool) -> None:
        if self.leads:
            self.read_losses()
            self.folder.append_metrics(self.line, sync=save)
            if save:
                self.save()
        self.began = time.perf_counter()

    def save(self) -> None:
        """Write a checkpoint. Only then prune, and publish the best weights so far."""
        progress, settings = self.progress, self.settings
        arrays, about = checkpoints.capture(self.stepper, progress)
        self.check_finite(*(arrays[name] for name in checkpoints.trained(arrays)))
        about["cooldown"] = self.cooldown
        self.folder.write_numbered("checkpoints", progress.step, self.run, arrays, **about)
        saved = self.folder.steps_of("checkpoints")
        kept = {*saved[-settings.keep_checkpoints :], *(x for x in saved if x == self.cools_from)}
        self.folder.prune("checkpoints", kept)
        results = self.with_weights(progress.history)
        needed: set[int] = set()
        for step in kept:  # any of them may be resumed
            past = [result for result in results if result.step <= step]
            needed |= history.worth_keeping(past, settings.average)
        self.folder.prune("snapshots", needed)

        if self.latest and self.latest.step == progress.step:  # even if it is off the schedule
            results.append(self.latest)
        best = history.best_of(results) if results else None
        if self.kept.gives_way_to(best):
            step = best.step if best else progress.step
            self.kept.replace(self.snapshot(step), f"step {step}", best)

    def with_weights(self, results: list[Result]) -> list[Result]:
        steps = {*self.folder.steps_of("snapshots"), self.progress.step}
        return [result for result in results if result.step in steps]

    def snapshot(self, step: int) -> Weights:
        if step == self.progress.step:
            return self.stepper.master.arrays()
        return self.folder.read_numbered("snapshots", step, self.run)[0]

    def finish(self) -> None:
        """Publish what validates best: one step's weights, or the average of the last few."""
        if not self.leads:
            return
        step = self.progress.step

        def validated(weights: Weights, label: str) -> Result:
            if result := self.evaluate(weights, label):
                return result
            raise Interrupted(self.signals.received, step)

        if not self.stepper.task.select:
            self.kept.replace(self.snapshot(step), f"step {step}", None, finished=step)
            return
        if self.stalled:
            self.note(f"stopping early: no gain in the last {self.settings.patience} validations")
        results = self.with_weights(self.progress.history)
        if not results or results[-1].step != step:
            results.append(self.latest or validated(self.snapshot(step), f"step {step}"))
            if not self.latest:  # a signal may have cut it short
                self.folder.amend_metrics(step, metrics_of(results[-1]))
        best = history.best_of(results)
        weights, source = self.snapshot(best.step), f"step {best.step}"
        steps = [result.step for result in results[-self.settings.average :]]
        if len(steps) > 1:
            averaged = history.average(self.snapshot, steps)
            label = f"the average of {len(steps)} snapshots, steps {steps[0]} to {steps[-1]}"
            if (result := validated(averaged, label)).merit > best.merit:
                weights, source, best = averaged, label, result
        self.kept.replace(weights, source, best, finished=step)
        self.note(f"the model is {source}")


def metrics_of(result: Result) -> dict[str, float]:
    return {VALID + name: score for name, score in result.scores.items()}
