"""Taking up a run folder, new or old. Everything is checked before anything is written."""

from dataclasses import replace
from typing import Any, NamedTuple

from ..data.text import Note
from ..runs import changed_code
from ..runs.folder import Folder
from ..runs.formats import OWN_TASK, Run
from ..runs.state import Saved
from ..support.errors import InputError, rephrased
from .checkpoints import Checkpoint
from .tasks import Task
from .validations import Result, results_of, worth_keeping

Resume = bool | str  # False, True or "anyway"


class Earlier(NamedTuple):
    """A run that is to be resumed."""

    folder: Folder
    run: Run
    checkpoint: Checkpoint | None


def find_earlier(folder: Folder, resume: Resume, advice: str, anyway: str) -> Earlier | None:
    """`advice` is for a folder that already holds a run, and `anyway` spells that option."""
    run = folder.read_run() if folder.config.exists() else None
    has_weights = folder.model.exists() or folder.steps_of("checkpoints")
    if not run or (run.task == OWN_TASK and not has_weights):  # a mistake stopped it: start again
        return None
    if not resume:
        raise InputError(f"{folder.path} already holds a run; {advice}")
    if (checkpoint := latest(folder, run)) and resume != "anyway":
        refuse_unsaved(Saved.among(checkpoint[0]).unsaved, anyway)
    return Earlier(folder, run, checkpoint)


def refuse_unsaved(names: list[str], anyway: str) -> None:
    if names:
        raise InputError(
            f"cannot resume exactly: {', '.join(names)} changed in training, and could not be "
            f"saved; to go on without, give {anyway}. To save such state in a new run, give its "
            "class get_extra_state and set_extra_state"
        )


def begin(
    folder: Folder, earlier: Earlier | None, run: Run, task: Task, note: Note
) -> tuple[Run, Checkpoint | None]:
    """Write config.json. Returns the run as it is recorded, and the checkpoint to go on from."""
    checkpoint = earlier and earlier.checkpoint
    if earlier:
        run = replace(run, run_id=earlier.run.run_id, begun_in=earlier.run.begun_in)
    if earlier and checkpoint:
        before = earlier.run.changed_code
        if names := changed_code.differences(before, run.changed_code):
            note(changed_code.warning(folder.path, names))
        trains = checkpoint[1]["progress"]["step"] < task.last_step
        # The weights keep what each version of the code taught them.
        run = replace(run, changed_code=(run.changed_code if trains else {}) | before)
        checkpoint = to_resume(folder, run, task, checkpoint, note)
    folder.write_run(run, task.tokenizer)
    return run, checkpoint or None


def check_same(before: dict[str, Any], now: dict[str, Any]) -> None:
    for name, value in now.items():
        if value != before.get(name):
            cause = f"the run was started with {before.get(name)!r}"
            raise InputError(f"cannot resume with {name} = {value!r}: {cause}")


def latest(folder: Folder, run: Run) -> Checkpoint | None:
    if steps := folder.steps_of("checkpoints"):
        advice = f"; remove it to resume from step {steps[-2]}" if len(steps) > 1 else ""
        with rephrased(InputError, after=advice):
            return folder.read_numbered("checkpoints", steps[-1], run)
    if folder.model.exists() and (run.data_sha256 or run.task == OWN_TASK):  # and not `save`'s
        raise InputError(f"{folder.path} has a model but no checkpoint left to resume from")
    return None


def to_resume(folder: Folder, run: Run, task: Task, last: Checkpoint, note: Note) -> Checkpoint:
    """The last checkpoint, unless it was cooled for a shorter run.

    Lengthening a run moves its cooldown. So the checkpoint from which that began is kept, and the
    longer run goes on from there. It then ends as one that was that long from the start.
    """
    chosen, reached = last, last[1]["progress"]["step"]
    start, end = last[1].get("cooldown") or (reached, reached)
    if start < reached and end < task.last_step:
        if start in folder.steps_of("checkpoints"):
            chosen = folder.read_numbered("checkpoints", start, run)
        else:
            note(f"step {start}, where the cooldown began, has no checkpoint; the rate rises again")
    check_snapshots(folder, run, results_of(chosen[1]["progress"]["history"], task.select), note)
    if chosen is not last:
        go_back(folder, reached, start, note)
    return chosen


def check_snapshots(folder: Folder, run: Run, results: list[Result], note: Note) -> None:
    """Find a lost or damaged snapshot now, and not when training has ended."""
    steps = worth_keeping(results, run.training.average)
    if lost := sorted(steps - set(folder.steps_of("snapshots"))):
        missing = f"the snapshots of step(s) {', '.join(map(str, lost))} are missing"
        note(f"{missing}; going on without them, so the final model is chosen from the rest")
    with rephrased(InputError, after="; remove it to go on without it"):
        for step in steps - set(lost):
            folder.read_numbered("snapshots", step, run)


def go_back(folder: Folder, reached: int, step: int, note: Note) -> None:
    """Forget the checkpoints after `step`, but not the model that they led to."""
    message = f"the run is now longer, so it goes back to step {step}, where its cooldown began"
    if folder.model.exists():
        message += f"; the model so far is kept as {folder.keep_model(reached)}"
    folder.prune("checkpoints", {x for x in folder.steps_of("checkpoints") if x <= step})
    note(message)
