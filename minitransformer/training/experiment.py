"""What a run of `mt.train` records of its model and its optimizer, for `compare`."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import nn, optim
from ..support.errors import InputError, rephrased

SAMPLES = 200  # steps at which a schedule is read
NOT_SETTINGS = ("steps", "grad_norm", "averages", "lr", "weight_decay")


def checked(experiment: Any) -> dict[str, Any] | None:
    """As it will be read back from config.json."""
    if experiment is None:
        return None
    if not isinstance(experiment, dict) or not all(isinstance(key, str) for key in experiment):
        raise InputError('experiment must be a dict of what you varied, such as {"decay": 5}')
    with rephrased(TypeError, ValueError, before="experiment must hold JSON values: "):
        return dict(json.loads(json.dumps(experiment, allow_nan=False, default=as_json)))


def as_json(x: Any) -> Any:
    if not isinstance(x, np.generic):
        raise TypeError(f"a {type(x).__name__} is not one")
    return x.item()


def describe(model: nn.Module, optimizer: optim.Optimizer, steps: int) -> dict[str, Any]:
    """Each module, the optimizer's settings, and those of each group."""
    found: dict[str, Any] = {}
    for path, module in model.named_modules():
        mode = "" if module.training else ", in eval mode"
        found[f"module {path}".strip()] = f"{type(module).__name__}({module.extra_repr()}){mode}"
    for name, x in vars(optimizer).items():
        parts = x if type(x) is tuple else (x,)
        if name not in NOT_SETTINGS and all(
            isinstance(y, int | float | str | np.number) for y in parts
        ):
            found[name] = repr(x) if type(x) is tuple or not is_json(x) else x

    groups: dict[tuple[Any, ...], list[str]] = {}  # the names of the weights, by their settings
    shown: dict[int, Any] = {}
    for name, x in model.named_parameters():
        group = optimizer.groups.get(x) if x.requires_grad else None
        keys = () if group is None else ("lr", "weight_decay")
        rates = [(group or {}).get(key, getattr(optimizer, key)) for key in keys]
        shown |= {id(rate): rate_of(rate, steps) for rate in rates if id(rate) not in shown}
        groups.setdefault(tuple(shown[id(rate)] for rate in rates), []).append(name)
    if frozen := groups.pop((), None):
        found["not trained"] = summary(frozen)
    for number, ((lr, decay), names) in enumerate(groups.items(), 1):
        prefix = f"group {number} " if len(groups) > 1 else ""
        found |= {f"{prefix}lr": lr, f"{prefix}weight_decay": decay}
        found |= {f"{prefix}weights": summary(names)} if prefix else {}
    return found


def is_json(x: Any) -> bool:
    return type(x) in (bool, int, str) or (type(x) is float and np.isfinite(x))


def rate_of(rate: Any, steps: int) -> Any:
    """A number, or for a schedule its first, largest and last values, and a digest of more."""
    if not callable(rate):
        return float(rate)
    places = np.unique(np.linspace(1, steps, SAMPLES).astype(int)).tolist()
    values = [float(rate(step)) for step in places]
    return f"{values[0]:.3g}, peak {max(values):.3g}, last {values[-1]:.3g} ({digest(values)})"


def summary(names: list[str]) -> str:
    return (
        names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more ({digest(names)})"
    )


def digest(values: Iterable[Any]) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:6]
