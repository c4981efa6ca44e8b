"""Starting or resuming a run: settle the settings, read the data, and find the checkpoint."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from ..data.batches import SMALLEST_BATCH
from ..data.text import Note
from ..models.config import Config
from ..runs.folder import Folder, Run, Weights, sha256
from ..runs.settings import MAY_CHANGE, Settings, flatten, merge, resolve
from ..support import workers
from ..support.errors import InputError
from . import history, precision, sources
from .ranks import Ranks
from .tasks import Task


class Start(NamedTuple):
    run: Run
    task: Task
    weights: Weights | None  # to start from; None for random ones
    checkpoint: tuple[Weights, dict[str, Any]] | None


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
    config, settings = final_settings(given, saved, device, ranks)
    precision.prepare(settings.precision, device)
    checkpoint = latest_checkpoint(folder, saved) if saved else None
    if saved and checkpoint:
        check_snapshots(folder, saved, checkpoint[1]["progress"]["history"], note)
    task = make_task(settings) if make_task else sources.read_task(settings, folder, saved, note)

    data, longest = task.data, task.data.longest
    config = dataclasses.replace(config, vocab_size=data.tokenizer.size)
    if config.positions == "learned" and longest > config.max_positions:
        raise InputError(
            f"a sentence of {longest} tokens, with its end token, does not fit the "
            f"{config.max_positions} learned positions; raise max_positions or lower max_length"
        )
    fixed = {k: v for k, v in flatten(config, settings).items() if k not in MAY_CHANGE}
    run_id = saved.run_id if saved else sha256(json.dumps([fixed, data.digest]).encode())[:16]
    tokenizer = data.tokenizer
    run = Run(
        config, settings, task.name, tokenizer.kind, sha256(tokenizer.saved), data.digest, run_id
    )
    folder.write_run(run, tokenizer)
    folder.rewind_metrics(checkpoint[1]["progress"]["step"] if checkpoint else 0)
    return Start(run, task, None, checkpoint)


def final_settings(
    given: dict[str, Any], saved: Run | None, device: str, ranks: Ranks
) -> tuple[Config, Settings]:
    """A resumed run inherits what is not given again, and refuses what would change it."""
    before = flatten(saved.model, saved.training) if saved else {}
    config, settings = resolve(merge(before, {"workers": None}, given))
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


def latest_checkpoint(folder: Folder, run: Run) -> tuple[Weights, dict[str, Any]] | None:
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
