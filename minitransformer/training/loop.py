"""The training loop, and the setting up around it."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

from ..data.text import Note
from ..runs.folder import Folder, build_model
from ..runs.settings import Settings
from ..support import workers
from . import checkpoints, start
from .history import Progress
from .ranks import Ranks
from .recorder import Recorder
from .signals import Interrupted, Signals
from .step import Stepper
from .tasks import Batch, Task

BAR = "{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"


def run_steps(stepper: Stepper, recorder: Recorder, steps: range, bar: Any) -> None:
    for step, batch in zip(steps, batches_from(stepper.task, steps.start), strict=False):
        if recorder.stalled:
            break
        loss = stepper.step(batch, step)
        recorder.count(step, loss, batch.tokens)

        validates = step % recorder.valid_every == 0 or step == steps[-1]
        if validates:
            recorder.validate()

        signal = stepper.ranks.largest(recorder.signals.received)
        saves = validates or signal > 0 or recorder.is_due(step)
        if saves or step == 1 or step % stepper.settings.log_every == 0:
            recorder.log(saves)
        bar.set_postfix_str(recorder.status, refresh=False)
        bar.update()

        stop_for(signal, step, stepper.ranks)


def stop_for(signal: int, step: int, ranks: Ranks) -> None:
    if signal:
        ranks.share(None)  # a launcher may kill rank 0 as soon as another rank exits
        raise Interrupted(signal, step)


def batches_from(task: Task, step: int) -> Iterator[Batch]:
    """The batches of this step and of all later ones."""
    first, place = divmod(step - 1, len(task.epoch(0)))
    epochs = itertools.chain.from_iterable(map(task.epoch, itertools.count(first)))
    return map(task.batch, itertools.islice(epochs, place, None))


def train(
    out: str,
    given: dict[str, Any],
    device: str,
    note: Note,
    resume: bool = False,
    ranks: Ranks | None = None,
    make_task: start.Maker = None,
    kind: type | None = None,
) -> None:
    """Train in the folder `out`, with the settings `given` and defaults for the rest.

    `kind` is the user's subclass of the model, if there is one.
    """
    folder, ranks, signals = Folder(out), ranks or Ranks(), Signals()
    leads, prepared = ranks.rank == 0, None
    note = signals.watching(note) if leads else lambda _: None
    with contextlib.ExitStack() as stack:
        if leads:
            stack.enter_context(folder.claim(resume, note))
            prepared = start.prepare(folder, given, device, ranks, note, make_task, kind)
        run, task, weights, checkpoint = ranks.share(prepared)
        settings = run.training.with_cooldown_in_steps(per_epoch := len(task.epoch(0)))
        ranks.connect(device)
        stack.enter_context(workers.threads(settings.workers or 1, ranks.size > 1))
        stepper = Stepper(build_model(run, weights, kind), task, settings, device, ranks)
        progress = checkpoints.restore(stepper, *checkpoint) if checkpoint else Progress()
        del prepared, weights, checkpoint
        size = sum(x.size for x in stepper.parameters)
        machine = f"{ranks.size} rank(s) of {settings.workers} worker(s), {settings.precision}"
        resumed = f"; resuming after step {progress.step}" if progress.step else ""
        note(f"{size:,} parameters, {task.data}, {machine}{resumed}")
        run_to_the_end(Recorder(folder, run, stepper, progress, signals, note, per_epoch))


def run_to_the_end(recorder: Recorder) -> None:
    stepper, step, signals = recorder.stepper, recorder.progress.step, recorder.signals
    last = last_step(stepper.settings, recorder.steps_per_epoch, step, recorder.note)
    with signals.deferred():
        recorder.catch_up()
        if step:  # one more step would leave behind a validation that was cut short again
            stop_for(stepper.ranks.largest(signals.received), step, stepper.ranks)
        hidden = None if recorder.leads else True  # None hides the bar when it would go to a file
        with tqdm(total=last, initial=step, disable=hidden, bar_format=BAR) as bar:
            run_steps(stepper, recorder, range(step + 1, last + 1), bar)
        recorder.finish()


def last_step(settings: Settings, per_epoch: int, step: int, note: Note) -> int:
    last = settings.last_step(per_epoch)
    if settings.cooldown_end and settings.cooldown_end < last:
        last = settings.cooldown_end
        note(f"the run ends at step {last}, where the cooldown brings the rate to zero")
    if step >= last:
        note(f"nothing to train: the run is already at step {step}")
    return last
