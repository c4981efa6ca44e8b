"""The work between steps: metrics, validations, and choosing the model. Rank 0 alone does it."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..nn.module import evaluating
from ..runs.built_in import Weights
from ..runs.state import Saved, without_state
from ..runs.upgrade import VALID
from ..support import backend, streams
from ..support.errors import Diverged
from . import checkpoints, validations
from .signals import Interrupted, Signals
from .stores import Memory
from .validations import Result

OnLog = Callable[[dict[str, Any]], Any] | None


class Recorder:
    def __init__(self, store: Memory, signals: Signals, on_log: OnLog) -> None:
        self.store, self.signals, self.note, self.on_log = store, signals, store.note, on_log
        self.job, self.progress = store.job, store.progress
        self.task, self.settings = self.job.task, self.job.settings
        self.leads = self.job.ranks.rank == 0
        self.valid_every = self.task.valid_every if self.task.select else sys.maxsize
        self.status = ""  # for the progress bar
        self.losses: list[tuple[Any, int]] = []  # not yet read, with their tokens
        self.row: dict[str, Any] = {}  # of metrics, not yet written
        self.latest: Result | None = None
        self.stalled = validations.out_of_patience(self.progress.history, self.settings.patience)
        self.began = time.perf_counter()

    def count(self, step: int, loss: Any, tokens: int) -> None:
        self.progress.step = step
        if self.leads:
            self.losses.append((loss, tokens))

    def read_losses(self) -> None:
        """Start this step's row of metrics. Only here do we wait for the device."""
        if not self.losses:
            return
        progress, optimizer, scale = self.progress, self.job.optimizer, self.job.scale
        tokens = sum(count for _, count in self.losses)
        total = sum(backend.widen(x) * count for x, count in self.losses)
        loss = float(backend.to_numpy(total)) / tokens
        seconds, self.losses = time.perf_counter() - self.began, []
        progress.tokens, progress.seconds = progress.tokens + tokens, progress.seconds + seconds
        if progress.step == 1 and not np.isfinite(loss):  # so the rate is not to blame
            suspect = f"the weights of {self.settings.init}" if self.settings.init else "the model"
            cause = f"the loss is not finite before any update, in {self.settings.precision}"
            raise Diverged(f"{cause}; check {suspect}")
        self.check_finite([loss])
        lr = optimizer.lr
        rate = float(lr(max(optimizer.steps, 1)) if callable(lr) else lr)
        speed = f"{tokens / seconds:,.0f} {self.task.unit}/s"
        self.status = f"loss {loss:.3f}, rate {rate:.2e}, {speed}"
        self.row = {"step": progress.step, "loss": loss, "lr": rate}
        self.row |= self.task.metrics(progress.step, progress.tokens)
        self.row["seconds"] = round(progress.seconds, 6)
        self.row |= {"loss_scale": scale.value} if scale else {}

    def check_finite(self, values: list[Any]) -> None:
        if not all(np.isfinite(np.min(x) + np.max(x)) for x in values if np.size(x)):
            saved = self.store.last_checkpoint()
            raise Diverged(
                f"the loss or a weight is not finite by step {self.progress.step}; "
                f"start again {self.task.if_diverged}"
                + (f". The checkpoint of step {saved} is whole" if saved else "")
            )

    def check_weights(self) -> None:
        """And the optimizer's averages. A buffer, such as a mask, may hold −∞."""
        optimizer = self.job.optimizer
        averages = [x.get(name, 0) for x in optimizer.state.values() for name in optimizer.averages]
        self.check_finite([x.data for x in self.job.model.parameters()] + averages)

    def validate(self) -> None:
        """A last step that is off the schedule stays out of the history, so that a run that
        is taken further ends as if it had never stopped."""
        if self.leads and self.task.select:
            self.read_losses()
            self.check_weights()
            step, result, weights = self.progress.step, *self.validate_the_latest()
            if result:
                self.latest = result
                self.row |= metrics_of(result)
                if step % self.valid_every == 0:
                    self.store.add_snapshot(weights)
                    self.progress.history.append(result)
        stalled = validations.out_of_patience(self.progress.history, self.settings.patience)
        self.stalled = self.job.ranks.share(stalled)

    def validate_the_latest(self) -> tuple[Result | None, Weights]:
        """And a copy of what was validated.

        Validating may change the model or the optimizer. That is undone if an unbroken and longer
        run would not have had this validation, or would have had all of it.
        """
        step, job, state = self.progress.step, self.job, self.store.state
        weights = {name: x.copy() for name, x in self.store.weights_at(step).items()}
        before = None if job.copy_with else state.capture()
        result = self.evaluate(weights, self.task.place(step))
        if before and not (result and step % self.valid_every == 0):
            checkpoints.put_back(job.model, state, without_state(weights), before)
        return result, weights

    def evaluate(self, weights: Weights, label: str) -> Result | None:
        """With dropout off. None if a signal cut it short."""
        model = self.job.model
        if self.job.copy_with:
            self.store.state.share_unsaved(model := self.job.copy_with(weights))
        seed = [self.settings.seed, 0, 0, 2]  # every validation draws the same numbers
        with evaluating(model.modules()), streams.using(seed), np.errstate(all="ignore"):
            if (found := self.signals.unless_stopped(lambda: self.task.validate(model))) is None:
                return None
        result = Result(self.progress.step, found, self.task.select)
        self.check_finite([result.loss])
        others = "".join(f", {name} {x:.2f}" for name, x in found.items() if name != "loss")
        self.note(f"{label}: validation loss {result.loss:.3f}{others}")
        return result

    def catch_up(self) -> None:
        """Make the validation that a signal cut short, if that is where the run stopped."""
        step, done = self.progress.step, [result.step for result in self.progress.history]
        if step and step % self.valid_every == 0 and step not in done:
            self.validate()
            if self.leads and self.latest:
                self.store.amend_row(metrics_of(self.latest))
                self.store.save(self.latest)
            self.row, self.began = {}, time.perf_counter()

    def log(self, save: bool) -> None:
        if self.leads:
            self.read_losses()
            row, self.row = self.row, {}
            if row:
                self.store.add_row(row, sync=save)
            if row and self.on_log:
                self.on_log(dict(row))
            if save:
                self.check_weights()
                self.store.save(self.latest)
        self.began = time.perf_counter()

    def finish(self) -> None:
        """Give the model the weights that validate best, and publish them."""
        if self.stalled:
            self.note(f"stopping early: no gain in the last {self.settings.patience} validations")
        step = self.progress.step
        last = self.store.weights_at(step), f"step {step}", None
        weights, source, result = self.best_weights() if self.task.select else last
        self.store.publish(weights, source, result)
        if result:
            self.note(f"the model is {source}")
        if source != f"step {step}":
            self.put_into_the_model(weights)

    def put_into_the_model(self, weights: Weights) -> None:
        """The optimizer stays as it is."""
        state = self.store.state
        of_optimizer = {k: x for k, x in state.changed().items() if k[0] == "optimizer"}
        kept = state.packed(of_optimizer)
        checkpoints.put_back(self.job.model, state, without_state(weights), Saved.among(weights))
        state.restore(kept)

    def best_weights(self) -> tuple[Weights, str, Result]:
        """One step's, or the average of the last few."""
        store, step = self.store, self.progress.step

        def unless_cut_short(result: Result | None) -> Result:
            if result:
                return result
            raise Interrupted(self.signals.received, step)

        results = store.results()
        if not results or results[-1].step != step:
            results.append(self.latest or unless_cut_short(self.validate_the_latest()[0]))
            if not self.latest:  # a signal may have cut it short
                store.amend_row(metrics_of(results[-1]))
        best = validations.best_of(results)
        steps = [result.step for result in results[-self.settings.average :]]
        if len(steps) > 1:
            names = [name for name, _ in self.job.model.named_parameters()]
            averaged = validations.average(store.weights_at, steps, names)
            label = f"the average of {len(steps)} snapshots, steps {steps[0]} to {steps[-1]}"
            if (
                result := unless_cut_short(self.evaluate(averaged, label))
            ).standing > best.standing:
                return averaged, label, result
        return store.weights_at(best.step), f"step {best.step}", best


def metrics_of(result: Result) -> dict[str, float]:
    return {VALID + name: score for name, score in result.scores.items()}
