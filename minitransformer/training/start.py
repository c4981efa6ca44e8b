"""Starting or resuming a run: settle the settings, read the data, and find the checkpoint."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from ..data.batches import SMALLEST_BATCH
from ..data.text import Note
from ..models.config import Config
from ..nn.module_extras import about_to_load
from ..runs import loading
from ..runs.folder import Folder, Run, Weights, build_model, sha256
from ..runs.settings import MAY_CHANGE, Settings, check_applies, flatten, merge, resolve
from ..support import workers
from ..support.errors import InputError
from ..support.fields import as_list
from ..support.modes import temporarily
from . import cooldown, fine_tuning, history, precision, sources
from .cooldown import Checkpoint
from .ranks import Ranks
from .tasks import Task


class Start(NamedTuple):
    run: Run
    task: Task
    weights: Weights | None  # to start from; None for random ones
    checkpoint: Checkpoint | None


def prepare(
    folder: Folder,
    given: dict[str, Any],
    device: str,
    ranks: Ranks,
    note: Note,
    make_task: Callable[[Settings], Task] | None = None,
) -> Start:
    """Check everything, and only then write to the folder."""
    saved = folder.read_run() if folder.config.exists() else None
    checkpoint = latest_checkpoint(folder, saved) if saved else None
    init, initial = saved.training.init if saved else given.get("init"), None
    if not saved:
        check_applies(given)
    if init and not checkpoint:
        initial = loading.load(str(init))
        given = given if saved else fine_tuning.settings_of(initial, given) | given
    config, settings = final_settings(given, saved, device, ranks)
    precision.prepare(settings.precision, device)
    tokenizer = initial and initial.tokenizer
    task = (
        make_task(settings)
        if make_task
        else sources.read_task(settings, config, folder, saved, tokenizer, note)
    )

    data, per_epoch = task.data, len(task.epoch(0))
    source = saved.model if saved else initial.model.config if initial else None
    config = dataclasses.replace(
        config, vocab_size=source.vocab_size if source else data.tokenizer.size
    )
    if settings.schedule == "cosine" and not settings.cosine_end:  # resuming must not move it
        settings = dataclasses.replace(settings, cosine_end=settings.last_step(per_epoch))
    if config.positions == "learned" and data.longest > config.max_positions:
        raise InputError(
            f"a sentence of {data.longest} tokens, with its end token, does not fit the "
            f"{config.max_positions} learned positions; raise max_positions or lower max_length"
        )
    fixed = {k: v for k, v in flatten(config, settings).items() if k not in MAY_CHANGE}
    run_id = saved.run_id if saved else sha256(json.dumps([fixed, data.digest]).encode())[:16]
    tokenizer = data.tokenizer
    run = Run(
        config, settings, task.name, tokenizer.kind, sha256(tokenizer.saved), data.digest, run_id
    )
    with temporarily(about_to_load, True):  # a model that cannot be built leaves no folder behind
        fine_tuning.freeze(build_model(run), as_list(settings.freeze))
    if checkpoint:
        checkpoint = to_resume(folder, run, per_epoch, checkpoint, note)
    folder.write_run(run, tokenizer)
    folder.rewind_metrics(checkpoint[1]["progress"]["step"] if checkpoint else 0)
    weights = {name: x.data for name, x in initial.model.named_parameters()} if initial else None
    return Start(run, task, weights, checkpoint)


def final_settings(
    given: dict[str, Any], saved: Run | None, device: str, ranks: Ranks
) -> tuple[Config, Settings]:
    """A resumed run inherits what is not given again, and refuses what would change it."""
    before = flatten(saved.model, saved.training) if saved else {}
    config, settings = resolve(merge(before, {"workers": None}, given))
    if saved and bool(settings.text) != bool(saved.training.text):
        raise InputError("cannot resume a translator with --text")
    for name, value in flatten(config, settings).items():
        if saved and name not in MAY_CHANGE and value != before[name]:
            raise InputError(
                f"cannot resume with {name} = {value!r}: the run was started with {before[name]!r}"
            )
    if device != "cpu" and (settings.workers or 1) > 1:
        raise InputError("workers are CPU threads; on a GPU, use --split or several ranks")
    room = settings.split or settings.batch_tokens // SMALLEST_BATCH
    count = settings.workers or max(
        1, min(workers.default_count(device, ranks.cores), room // ranks.size)
    )
    split = settings.split or ranks.size * count
    return config, dataclasses.replace(settings, workers=count, split=split)


def latest_checkpoint(folder: Folder, run: Run) -> Checkpoint | None:
    steps = folder.steps_of("checkpoints")
    if not steps:
        if folder.model.exists():  # it is only ever written after a checkpoint
            raise InputError(f"{folder.path} has a model but no checkpoint left to resume from")
        return None
    try:
        return folder.read_numbered("checkpoints", steps[-1], run)
    except InputError as error:
        advice = f"; remove it to resume from step {steps[-2]}" if len(steps) > 1 else ""
        raise InputError(f"{error}{advice}") from error


def to_resume(
    folder: Folder, run: Run, per_epoch: int, latest: Checkpoint, note: Note
) -> Checkpoint:
    """The latest checkpoint or, for a run that is made longer, the last before its cooldown."""
    reached = latest[1]["progress"]["step"]
    step = cooldown.step_to_resume(folder, run, per_epoch, latest, note)
    checkpoint = latest if step == reached else folder.read_numbered("checkpoints", step, run)
    check_snapshots(folder, run, checkpoint[1]["progress"]["history"], note)
    if step < reached:
        cooldown.go_back(folder, reached, step, note)
    return checkpoint


def check_snapshots(folder: Folder, run: Run, rows: list[Any], note: Note) -> None:
    """Find a lost or damaged snapshot now, and not when training has ended."""
    results = [history.Result(*row) for row in rows]
    needed = [history.best_of(results), *results[-run.training.average :]] if results else []
    steps = {result.step for result in needed}
    if lost := sorted(steps - set(folder.steps_of("snapshots"))):
        note(
            f"the snapshots of step(s) {', '.join(map(str, lost))} are missing; going on without "
            "them, so the final model is chosen from the rest"
        )
    for step in steps - set(lost):
        try:
            folder.read_numbered("snapshots", step, run)
        except InputError as error:
            raise InputError(f"{error}; remove it to go on without it") from error
