"""A checkpoint holds all that resuming needs: the model, the optimizer and the progress."""

import dataclasses
from typing import Any

from ..nn import Module
from ..optim import Optimizer
from ..runs import built_in
from ..runs.built_in import Weights
from ..runs.old_attributes import OldAttributes
from ..runs.state import Saved, State
from ..support import backend
from ..support.errors import InputError, rephrased
from .job import Job
from .precision import LossScale
from .validations import Progress, results_of

Checkpoint = tuple[Weights, dict[str, Any]]
# Parts of the optimizer's state that are packed, since no attribute holds them.
IN_STATE_DICT, IN_STATE = ("", "optimizer.state_dict()"), ("", "optimizer.state")


def capture(job: Job, progress: Progress, state: State) -> Checkpoint:
    arrays = {f"weights/{name}": x for name, x in built_in.weights_of(job.model).items()}
    flat, more = state_of(job.optimizer)
    arrays |= {f"optimizer/{key}": backend.to_numpy(x) for key, x in flat.items()}
    return arrays | state.capture(more).as_arrays(), {
        "progress": dataclasses.asdict(progress),
        "optimized": optimized(job),
        "loss_scale": job.scale and dataclasses.asdict(job.scale),
    }


def state_of(optimizer: Optimizer) -> tuple[dict[str, Any], dict[Any, Any]]:
    """The arrays of its `state_dict`, and the rest, which must come back with its exact types."""
    if type(optimizer).state_dict is not Optimizer.state_dict:
        whole = optimizer.state_dict()
        flat = {key: x for key, x in whole.items() if backend.is_array(x)}
        rest = {key: x for key, x in whole.items() if key not in flat}
        return flat, {IN_STATE_DICT: rest} if rest else {}
    # Ours would copy the averages, which are twice the size of the model.
    usual, extras = ("step", *optimizer.averages), {}
    arrays: dict[str, Any] = {"steps": optimizer.steps}
    for i, parameter in enumerate(optimizer.groups):
        own = optimizer.state.get(parameter, {})
        arrays |= {f"{i}.{name}": x for name, x in own.items() if name in usual}
        if others := {name: x for name, x in own.items() if name not in usual}:
            extras[parameter] = others
    return arrays, {IN_STATE: extras} if extras else {}


def optimized(job: Job) -> list[str]:
    """The names of the parameters, in the order in which the optimizer's state counts them."""
    names: dict[Any, str] = {x: name for name, x in job.model.named_parameters()}
    return [names[x] for x in job.optimizer.groups]


def under(prefix: str, arrays: Weights) -> Weights:
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def put_back(model: Module, state: State, weights: Weights, saved: Saved) -> dict[Any, Any]:
    """Into the objects and arrays that the program holds. Returns what has no owner."""
    state.restore(state.reversal())
    buffers = built_in.saved_buffers(model)
    as_attributes = {f"{owner}.{key}".removeprefix("model.") for owner, key in saved.attributes}
    present = {key: x for key, x in built_in.weights_of(model).items() if key in buffers}
    weights = {key: x for key, x in weights.items() if key not in as_attributes}
    built_in.overwrite_weights(
        model, {k: x for k, x in present.items() if k in as_attributes} | weights
    )
    return state.restore(saved)


def restore(job: Job, state: State, arrays: Weights, about: dict[str, Any]) -> Progress:
    with rephrased(InputError, before="cannot resume with this model: "):
        if "attributes" in about:  # before format 5
            old = OldAttributes(state.members, arrays, job.model.parameters()[0].device)
            old.restore(about["attributes"])
            built_in.overwrite_weights(job.model, under("weights/", arrays))
            more = {IN_STATE_DICT: old.unpacked(about["optimizer"])}
        else:
            more = put_back(job.model, state, under("weights/", arrays), Saved.among(arrays))
    places, flat = {name: i for i, name in enumerate(optimized(job))}, {}
    for key, value in (more.get(IN_STATE_DICT, {}) | under("optimizer/", arrays)).items():
        number, dot, rest = str(key).partition(".")
        if not (dot and number.isdecimal()):
            flat[key] = value
        elif (name := about["optimized"][int(number)]) in places:  # perhaps in another order now
            flat[f"{places[name]}.{rest}"] = value
    job.optimizer.load_state_dict(flat)
    for parameter, others in more.get(IN_STATE, {}).items():
        job.optimizer.state.setdefault(parameter, {"step": 0}).update(others)
    job.scale = about["loss_scale"] and LossScale(**about["loss_scale"])
    progress = Progress(**about["progress"])
    progress.history = results_of(progress.history, job.task.select)
    return progress
