"""A checkpoint holds all that resuming needs: the weights, the optimizer and the progress."""

import dataclasses
from typing import Any

from ..data.text import Note
from ..optim import Optimizer, saving
from ..runs import built_in
from ..runs.folder import Folder, Run, Weights
from ..runs.formats import OWN_TASK
from ..support import backend
from ..support.errors import InputError, rephrased
from .attributes import Attributes
from .history import Progress, Result, results_of, worth_keeping
from .job import Job
from .precision import LossScale
from .tasks import Task

Checkpoint = tuple[Weights, dict[str, Any]]


def capture(job: Job, progress: Progress, attributes: Attributes) -> Checkpoint:
    arrays = {f"weights/{name}": x for name, x in built_in.weights_of(job.model).items()}
    rest = {}
    for key, value in state_of(job.optimizer).items():
        if backend.is_array(value):
            arrays[f"optimizer/{key}"] = backend.to_numpy(value)
        else:
            rest[key] = value
    packed = attributes.packed(rest, arrays, strange := list[Any]())
    if strange:
        raise InputError(f"a checkpoint cannot hold the {type(strange[0]).__name__} in state_dict")
    return arrays, {
        "progress": dataclasses.asdict(progress),
        "optimizer": packed,
        "optimized": optimized(job),
        "attributes": attributes.changed(arrays),
        "loss_scale": job.scale and dataclasses.asdict(job.scale),
    }


def state_of(optimizer: Optimizer) -> dict[str, Any]:
    """Its `state_dict`. Ours would copy the averages, which are twice the size of the model."""
    is_ours = type(optimizer).state_dict is Optimizer.state_dict
    return saving.flat_state(optimizer) if is_ours else optimizer.state_dict()


def optimized(job: Job) -> list[str]:
    """The names of the parameters, in the order in which the optimizer's state counts them."""
    names: dict[Any, str] = {x: name for name, x in job.model.named_parameters()}
    return [names[x] for x in job.optimizer.groups]


def under(prefix: str, arrays: Weights) -> Weights:
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def restore(job: Job, attributes: Attributes, arrays: Weights, about: dict[str, Any]) -> Progress:
    attributes.restore(about["attributes"], arrays)
    with rephrased(InputError, before="cannot resume with this model: "):
        built_in.put_weights(job.model, under("weights/", arrays))
    places, state = {name: i for i, name in enumerate(optimized(job))}, {}
    saved = attributes.unpacked(about["optimizer"], arrays) | under("optimizer/", arrays)
    for key, value in saved.items():  # the optimizer may have the parameters in another order
        number, dot, rest = str(key).partition(".")
        if not (dot and number.isdecimal()):
            state[key] = value
        elif (name := about["optimized"][int(number)]) in places:
            state[f"{places[name]}.{rest}"] = value
    job.optimizer.load_state_dict(state)
    job.scale = about["loss_scale"] and LossScale(**about["loss_scale"])
    progress = Progress(**about["progress"])
    progress.history = results_of(progress.history, job.task.select)
    return progress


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
    if start < reached and end < run.training.last_step(task.per_epoch):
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
