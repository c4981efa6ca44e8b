"""A checkpoint holds all that resuming needs: the weights, the optimizer and the progress."""

import collections
import dataclasses
from typing import Any

from ..data.text import Note
from ..runs import files
from ..runs.folder import Folder, Run, Weights
from ..support.backend import to_numpy
from ..support.errors import InputError, rephrased
from .history import Progress, Result, results_of, worth_keeping
from .precision import LossScale
from .step import Stepper
from .tasks import Task

Checkpoint = tuple[Weights, dict[str, Any]]


def capture(stepper: Stepper, progress: Progress) -> Checkpoint:
    optimizer, scale = stepper.optimizer, stepper.master.scale
    arrays = {f"weights/{name}": x for name, x in stepper.master.arrays().items()}
    updates_of = {}
    for name, weight in stepper.master.named.items():
        state = optimizer.state.get(weight, {"step": 0})
        arrays |= {f"{key}/{name}": to_numpy(x) for key, x in state.items() if key != "step"}
        if state["step"] != optimizer.steps:
            updates_of[name] = state["step"]
    return arrays, {
        "progress": dataclasses.asdict(progress),
        "updates": optimizer.steps,
        "updates_of": updates_of,
        "loss_scale": scale and dataclasses.asdict(scale),
    }


def trained(arrays: Weights) -> list[str]:
    """The names of all that the optimizer has written. A buffer, such as a mask, may hold −∞."""
    updated = {name.partition("/")[2] for name in arrays if not name.startswith("weights/")}
    return [name for name in arrays if name.partition("/")[2] in updated]


def restore(stepper: Stepper, arrays: Weights, about: dict[str, Any]) -> Progress:
    master, optimizer = stepper.master, stepper.optimizer
    weights = {name: x for name, x in arrays.items() if name.startswith("weights/")}
    master.load({name.removeprefix("weights/"): x for name, x in weights.items()})
    master.scale = about["loss_scale"] and LossScale(**about["loss_scale"])
    names = {weight: name for name, weight in master.named.items()}
    state, kept = {"steps": about["updates"]}, collections.defaultdict(list)
    for key in arrays.keys() - weights.keys():
        kept[key.partition("/")[2]].append(key)
    for i, name in enumerate(map(names.__getitem__, optimizer.groups)):
        if updates := about.get("updates_of", {}).get(name, about["updates"]):
            state[f"{i}.step"] = updates
            state |= {f"{i}.{key.partition('/')[0]}": arrays[key] for key in kept[name]}
    optimizer.load_state_dict(state)
    progress = Progress(**about["progress"])
    progress.history = results_of(progress.history, stepper.task.select)
    return progress


def latest(folder: Folder, run: Run) -> Checkpoint | None:
    if steps := folder.steps_of("checkpoints"):
        advice = f"; remove it to resume from step {steps[-2]}" if len(steps) > 1 else ""
        with rephrased(InputError, after=advice):
            arrays, about = folder.read_numbered("checkpoints", steps[-1], run)
            for name in trained(arrays):  # format 1 has no checksum
                files.check_finite(folder.numbered("checkpoints", steps[-1]), name, arrays[name])
            return arrays, about
    if folder.model.exists():  # it is only ever written after a checkpoint
        raise InputError(f"{folder.path} has a model but no checkpoint left to resume from")
    return None


def to_resume(folder: Folder, run: Run, task: Task, last: Checkpoint, note: Note) -> Checkpoint:
    """The last checkpoint, unless it was cooled for a shorter run.

    Lengthening a run moves its cooldown. So the checkpoint from which that began is kept, and the
    longer run goes on from there. It then ends as one that was that long from the start.
    """
    chosen, reached = last, last[1]["progress"]["step"]
    start, end = last[1].get("cooldown") or (reached, reached)
    if start < reached and end < run.training.last_step(len(task.epoch(0))):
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
