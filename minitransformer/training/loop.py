"""The training loop, for the commands and for `mt.train`."""

import sys
from typing import Any

import numpy as np
from tqdm import tqdm

from ..support import streams
from ..support.backend import Array
from .job import Job
from .metrics import OnLog, Recorder
from .parallel.micro_batches import MicroBatches
from .signals import Interrupted, Signals
from .step import take_step
from .stores import Memory
from .tasks import Batch

BAR = "{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"


def run(job: Job, store: Memory, signals: Signals, on_log: OnLog = None) -> None:
    """Train from the step that `store` has reached to the last."""
    recorder, done = Recorder(store, signals, on_log), store.progress.step
    last = last_step(job, done, signals.note)
    is_watched = recorder.leads and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    with signals.deferred():
        recorder.catch_up()
        if done:  # one more step would leave behind a validation that was cut short again
            stop_for(job.ranks.largest(signals.received), done, job)
        with tqdm(total=last, initial=done, disable=not is_watched, bar_format=BAR) as bar:
            run_steps(job, range(done + 1, last + 1), recorder, bar)
        if recorder.leads:
            recorder.finish()


def run_steps(job: Job, steps: range, recorder: Recorder, bar: Any) -> None:
    batches = job.task.batches(steps.start)
    for number in steps:
        if recorder.stalled:
            break
        try:
            batch = next(batches)
        except Exception:  # the steps so far are whole, and so are kept
            recorder.log(save=number > steps.start)
            raise
        loss = step(job, batch, number)
        recorder.count(number, loss, job.task.size_of(batch))

        validates = number % recorder.valid_every == 0 or number == steps[-1]
        if validates:
            recorder.validate()

        signal = job.ranks.largest(recorder.signals.received)
        saves = validates or signal > 0 or recorder.store.is_due(number)
        if saves or number == 1 or number % job.settings.log_every == 0:
            recorder.log(saves)
        bar.set_postfix_str(recorder.status, refresh=False)
        bar.update()

        stop_for(signal, number, job)


def step(job: Job, batch: Batch, number: int) -> Array:
    """Train on one batch. The loss stays on the device: reading it would make us wait."""
    seed, split = [job.settings.seed, number], job.settings.split or 1
    # The recorder reports a loss that is not finite, once.
    with np.errstate(all="ignore"), streams.using(seed):
        if split == job.ranks.size == 1 and not job.scale:
            return take_step(job.model, job.optimizer, job.loss, batch).data
        return MicroBatches(job).take_step(job.task.split(batch, split), seed)


def stop_for(signal: int, number: int, job: Job) -> None:
    if signal:
        job.ranks.share(None)  # a launcher may kill rank 0 as soon as another rank exits
        raise Interrupted(signal, number)


def last_step(job: Job, done: int, note: Any) -> int:
    last, end = job.task.last_step, job.settings.cooldown_end
    if done:
        note(f"resuming after step {done}")
    if end and end < last:
        last = end
        note(f"the run ends at step {last}, where the cooldown brings the rate to zero")
    if done >= last:
        note(f"nothing to train: the run is already at step {done}")
    return last
