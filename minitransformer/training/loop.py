"""The loop around the step: data, logging, validation, saving and stopping."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from .. import backend, streams, workers
from ..data.batches import Batch, Corpus
from ..data.dataset import Dataset
from ..data.text import Note
from ..transformer import Transformer
from . import keeper, start, validation
from .folder import Folder
from .keeper import Keeper, Progress
from .ranks import Team
from .settings import Settings
from .step import Stepper

BAR = "{percentage:3.0f}%|{bar}| step {n}/{total}, {remaining} left{postfix}"


class Interrupted(Exception):
    """A signal stopped the run, after it had saved."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}; saved step {step}")
        self.number = number


def train(
    out: str,
    given: dict[str, Any],
    device: str,
    note: Note,
    resume: bool = False,
    team: Team | None = None,
    make_data: Callable[[Settings], Dataset] | None = None,
) -> None:
    """Train in the folder `out`, with the settings `given` and defaults for the rest."""
    folder, team = Folder(out), team or Team()
    leads = team.rank == 0
    with contextlib.ExitStack() as stack:
        if leads:
            stack.enter_context(folder.claim(resume))
        run, data, checkpoint = team.share(
            start.prepare(folder, given, device, team, note, make_data) if leads else None
        )
        settings = run.training
        with streams.using(settings.seed):
            model = Transformer(run.model)
        team.connect(device)
        map_in_threads = stack.enter_context(workers.threads(settings.workers, team.size > 1))
        stepper = Stepper(model, settings, device, map_in_threads, team)
        progress = keeper.restore(stepper, *checkpoint) if checkpoint else Progress()
        del checkpoint
        if leads:
            note(
                f"{stepper.flat.master.size:,} parameters, {len(data.train):,} pairs, "
                f"{team.size} rank(s) of {settings.workers} worker(s), {settings.precision}"
                + (f"; resuming after step {progress.step}" if progress.step else "")
            )
        keeping = Keeper(
            folder, run, data, device, stepper, progress, note if leads else lambda _: None
        )
        run_steps(keeping, team, stack.enter_context(deferred_signals()))


def run_steps(keeping: Keeper, team: Team, signals: list[int]) -> None:
    stepper, progress, settings = keeping.stepper, keeping.progress, keeping.run.training
    per_epoch = len(plan(keeping.data.train, settings, 0))
    last = last_step(settings, per_epoch, progress.step, keeping.note)
    batches = batches_from(keeping.data.train, settings, *divmod(progress.step, per_epoch))
    stalled = validation.out_of_patience(progress.history, settings.patience)
    leads, result = team.rank == 0, None
    # `disable=None` hides the bar when standard error is not a terminal.
    with tqdm(
        total=last, initial=progress.step, disable=None if leads else True, bar_format=BAR
    ) as bar:
        while progress.step < last and not stalled:
            # Take steps up to the next one that needs attention, with no wait for the device.
            began, summed_loss, tokens = time.perf_counter(), 0.0, 0
            while True:
                batch = next(batches)
                progress.step += 1
                summed_loss = summed_loss + stepper.step(batch, progress.step) * batch.tokens
                tokens += batch.tokens
                bar.update()
                stop = team.largest(signals[0] if signals else 0)
                scheduled = progress.step % (settings.valid_every or per_epoch) == 0
                ends = progress.step == last
                saves = bool(stop or scheduled or ends or progress.step % settings.save_every == 0)
                if saves or progress.step == 1 or progress.step % settings.log_every == 0:
                    break

            loss = float(backend.to_numpy(summed_loss)) / tokens
            seconds = time.perf_counter() - began
            progress.tokens, progress.seconds = progress.tokens + tokens, progress.seconds + seconds
            status = f"loss {loss:.3f}, rate {stepper.rate():.2e}, {tokens / seconds:,.0f} tokens/s"
            bar.set_postfix_str(status, refresh=False)
            if leads:
                result = report(keeping, loss, per_epoch, scheduled, ends and not stop, saves)
            if scheduled:
                stalled = team.share(
                    validation.out_of_patience(progress.history, settings.patience)
                )
            if stop:
                team.share(None)  # a launcher may kill rank 0 as soon as another rank exits
                raise Interrupted(stop, progress.step)
    if leads:
        if stalled:
            keeping.note(f"stopping early: no gain in the last {settings.patience} validations")
        keeping.finish(result)


def last_step(settings: Settings, per_epoch: int, step: int, note: Note) -> int:
    last = settings.steps or per_epoch * (settings.epochs or 0)
    if settings.cooldown_end and settings.cooldown_end < last:
        last = settings.cooldown_end
        note(f"the run ends at step {last}, where the cooldown brings the rate to zero")
    if step >= last:
        note(f"nothing to train: the run is already at step {step}")
    return last


def report(
    keeping: Keeper, loss: float, per_epoch: int, scheduled: bool, ends: bool, saves: bool
) -> validation.Result | None:
    """Write this step's line of metrics, with the validation and the checkpoint that are due."""
    progress, stepper, result = keeping.progress, keeping.stepper, None
    keeping.check_finite(loss, weights_too=saves)
    record = {
        "step": progress.step,
        "epoch": round(progress.step / per_epoch, 4),
        "loss": loss,
        "lr": stepper.rate(),
        "tokens": progress.tokens,
        "seconds": round(progress.seconds, 6),
    }
    if stepper.scale:
        record["loss_scale"] = stepper.scale.value
    if scheduled or ends:
        result = keeping.judge(
            keeping.weights(), f"step {progress.step}, epoch {record['epoch']:g}"
        )
        record["valid_loss"] = result.loss
        record[f"valid_{validation.score_name(keeping.run)}"] = result.score
        if scheduled:
            keeping.record(result)
    keeping.folder.append_metrics(record, sync=saves)
    if saves:
        keeping.save()
    return result


def plan(corpus: Corpus, settings: Settings, epoch: int) -> list[Any]:
    """Every epoch has the same number of batches, since it sorts the same lengths."""
    return corpus.epoch(
        [settings.seed, 0, epoch, 1], settings.batch_tokens, settings.batch_sentences
    )


def batches_from(corpus: Corpus, settings: Settings, epoch: int, place: int) -> Iterator[Batch]:
    while True:
        yield from map(corpus.batch, plan(corpus, settings, epoch)[place:])
        epoch, place = epoch + 1, 0


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the loop can finish its step and save first."""
    received: list[int] = []
    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
    before = {n: signal.signal(n, lambda number, _: received.append(number)) for n in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
