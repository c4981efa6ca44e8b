"""Starting or resuming a run. Everything is checked before anything is written."""

from dataclasses import replace
from typing import Any

from ..data.text import Note
from ..runs import changed_code
from ..runs.folder import Folder
from ..runs.formats import OWN_TASK, Run
from ..support.errors import InputError
from . import checkpoints
from .checkpoints import Checkpoint
from .job import Plan, Saved, Setup


def begin(
    plan: Plan, folder: Folder | None, resume: bool, note: Note
) -> tuple[Setup, Checkpoint | None]:
    if folder is None:
        return plan.settle(None, note), None
    if (before := run_in(folder)) and not resume:
        raise InputError(f"{folder.path} already holds a run; {plan.advice}")
    checkpoint = checkpoints.latest(folder, before) if before else None
    saved = Saved(folder, before, bool(checkpoint)) if before else None
    run, task, weights = plan.settle(saved, note)
    if before:
        run = replace(run, run_id=before.run_id, begun_in=before.begun_in)
    if before and checkpoint:
        if names := changed_code.differences(before.changed_code, run.changed_code):
            note(changed_code.warning(folder.path, names))
        trains = checkpoint[1]["progress"]["step"] < run.training.last_step(task.per_epoch)
        # The weights keep what each version of the code taught them.
        run = replace(run, changed_code=(run.changed_code if trains else {}) | before.changed_code)
        checkpoint = checkpoints.to_resume(folder, run, task, checkpoint, note)
    folder.write_run(run, task.tokenizer)
    return Setup(run, task, weights), checkpoint


def run_in(folder: Folder) -> Run | None:
    """A program's run that a mistake stopped before it had saved may simply be started again."""
    run = folder.read_run() if folder.config.exists() else None
    has_weights = folder.model.exists() or folder.steps_of("checkpoints")
    return run if run and (has_weights or run.task != OWN_TASK) else None


def check_same(before: dict[str, Any], now: dict[str, Any]) -> None:
    for name, value in now.items():
        if value != before.get(name):
            cause = f"the run was started with {before.get(name)!r}"
            raise InputError(f"cannot resume with {name} = {value!r}: {cause}")
