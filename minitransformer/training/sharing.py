"""Workers share one model, so it must not keep a value, such as an auxiliary loss, on itself."""

from typing import Any

import numpy as np

from .. import nn
from ..autograd.tensor import raw
from ..runs.folder import Run, build_model
from ..support import streams
from .tasks import Task


def stored_by(run: Run, task: Task, kind: type | None) -> str | None:
    """The name of an attribute that each call changes, found by trying a model on one example."""
    model, example = build_model(run, given=kind).train(), task.batch(task.epoch(0)[0][:1])
    states = []
    for _ in range(2):  # the first call may fill a cache, which does no harm
        with streams.using(0), np.errstate(all="ignore"):
            task.loss(model, example)
        states.append(state_of(model))
    for name, (value, content) in states[1].items():
        old_value, old_content = states[0].get(name, (None, None))
        if value is not old_value or content != old_content:
            return name
    return None


def state_of(model: nn.Module) -> dict[str, tuple[Any, Any]]:
    return {
        f"{path}.{name}".lstrip("."): (value, content_of(value))
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if not isinstance(value, nn.Parameter)
    }


def content_of(value: Any) -> Any:
    """What a change in place would alter."""
    if isinstance(value, list | dict):
        return [id(x) for x in (value.values() if isinstance(value, dict) else value)]
    return raw(value).tobytes() if isinstance(raw(value), np.ndarray) else None
