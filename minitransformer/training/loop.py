"""The training loop, for the commands and for `mt.train`."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from ..data.text import Note
from ..runs.folder import Folder
from ..runs.settings import Settings
from ..support import errors
from . import start
from .job import Plan
from .ranks import Ranks
from .recorder import OnLog, Recorder
from .signals import Interrupted, Signals
from .stores import Disk, Memory
from .tasks import OutOfBatches, Task

BAR = "{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"


def train(plan: Plan, folder: Folder | None, resume: bool, on_log: OnLog = None) -> Memory:
    """Start or resume a run, and take it to its end."""
    ranks, signals = plan.ranks, Signals(plan.may_block)
    note = signals.watching(errors.note) if ranks.rank == 0 else lambda _: None
    with contextlib.ExitStack() as stack:
        if folder and ranks.rank == 0:
            stack.enter_context(folder.claim(note))
        begun = start.begin(plan, folder, resume, note) if ranks.rank == 0 else None
        setup, checkpoint = ranks.share(begun)
        stack.enter_context(plan.threads(setup.run.training))
        job = plan.build(setup, note)
        store = Disk(job, folder, setup.run, checkpoint, note) if folder else Memory(job)
        del begun, setup, checkpoint  # they may hold as much as the model does
        if store.progress.step:
            note(f"resuming after step {store.progress.step}")
        run_to_the_end(Recorder(store, signals, note, on_log))
    return store


def run_to_the_end(recorder: Recorder) -> None:
    job, step, signals = recorder.job, recorder.progress.step, recorder.signals
    last = last_step(job.settings, job.task.per_epoch, step, recorder.note)
    is_watched = recorder.leads and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    with signals.deferred():
        recorder.catch_up()
        if step:  # one more step would leave behind a validation that was cut short again
            stop_for(job.ranks.largest(signals.received), step, job.ranks)
        with tqdm(total=last, initial=step, disable=not is_watched, bar_format=BAR) as bar:
            try:
                run_steps(recorder, range(step + 1, last + 1), bar)
            except OutOfBatches:
                recorder.log(save=recorder.progress.step > step)
                raise
        if recorder.leads:
            recorder.finish()


def run_steps(recorder: Recorder, steps: range, bar: Any) -> None:
    job = recorder.job
    for step, rows in zip(steps, rows_from(job.task, steps.start), strict=False):
        if recorder.stalled:
            break
        batch = job.task.batch(rows)
        recorder.count(step, job.step(batch, step), batch.tokens)

        validates = step % recorder.valid_every == 0 or step == steps[-1]
        if validates:
            recorder.validate()

        signal = job.ranks.largest(recorder.signals.received)
        saves = validates or signal > 0 or recorder.store.is_due(step)
        if saves or step == 1 or step % job.settings.log_every == 0:
            recorder.log(saves)
        bar.set_postfix_str(recorder.status, refresh=False)
        bar.update()

        stop_for(signal, step, job.ranks)


def stop_for(signal: int, step: int, ranks: Ranks) -> None:
    if signal:
        ranks.share(None)  # a launcher may kill rank 0 as soon as another rank exits
        raise Interrupted(signal, step)


def rows_from(task: Task, step: int) -> Iterator[Any]:
    """What makes the batch of this step, and of each later one."""
    first, place = divmod(step - 1, task.per_epoch)
    epochs = itertools.chain.from_iterable(map(task.epoch, itertools.count(first)))
    return itertools.islice(epochs, place, None)


def last_step(settings: Settings, per_epoch: int, step: int, note: Note) -> int:
    last = settings.last_step(per_epoch)
    if settings.cooldown_end and settings.cooldown_end < last:
        last = settings.cooldown_end
        note(f"the run ends at step {last}, where the cooldown brings the rate to zero")
    if step >= last:
        note(f"nothing to train: the run is already at step {step}")
    return last
