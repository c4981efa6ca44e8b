"""A checkpoint holds all that resuming needs: the weights, the optimizer and the progress."""

import dataclasses
from typing import Any

from ..runs.folder import Weights
from ..support.backend import to_numpy
from .history import Progress, Result
from .precision import LossScale
from .step import Stepper


def capture(stepper: Stepper, progress: Progress) -> tuple[Weights, dict[str, Any]]:
    optimizer, scale = stepper.optimizer, stepper.master.scale
    arrays, updates_of = {}, {}
    for name, weight in stepper.master.named.items():
        arrays[f"weights/{name}"] = weight.numpy()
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


def restore(stepper: Stepper, arrays: Weights, about: dict[str, Any]) -> Progress:
    master, optimizer = stepper.master, stepper.optimizer
    master.load({name: arrays[f"weights/{name}"] for name in master.named})
    master.scale = about["loss_scale"] and LossScale(**about["loss_scale"])
    names = {weight: name for name, weight in master.named.items()}
    state = {"steps": about["updates"]}
    for i, name in enumerate(map(names.__getitem__, optimizer.groups)):
        if updates := about.get("updates_of", {}).get(name, about["updates"]):
            state[f"{i}.step"] = updates
            state |= {f"{i}.{key}": arrays[f"{key}/{name}"] for key in optimizer.averages}
    optimizer.load_state_dict(state)
    progress = Progress(**about["progress"])
    progress.history = [Result(*row) for row in progress.history]
    return progress
