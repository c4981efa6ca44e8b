"""What an optimizer checks: its groups, a saved state, and whose gradient is not finite."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, raw
from ..nn.checks import at_least_zero, expect
from ..support import backend
from ..support.errors import Diverged, InputError

Rate = float | Callable[[int], float]
Params = Iterable[Tensor] | Iterable[dict[str, Any]]
State = dict[str, Any]  # one parameter's
NUMBERS = int | float | np.number | np.bool_


def groups_of(params: Params) -> dict[Tensor, dict[str, Any]]:
    """Each parameter once, with what its group sets."""
    expect(not isinstance(params, Tensor), "an optimizer needs a list of Tensors, not one Tensor")
    groups: dict[Tensor, dict[str, Any]] = {}
    for item in params:
        group: dict[str, Any] = dict(item) if isinstance(item, dict) else {"params": [item]}
        if group.keys() - {"lr", "weight_decay"} != {"params"}:
            raise InputError("a group holds 'params', and perhaps 'lr' and 'weight_decay'")
        members = group.pop("params")
        group = {name: value for name, value in group.items() if value is not None}
        for x in [members] if isinstance(members, Tensor) else members:
            expect(isinstance(x, Tensor), f"an optimizer trains Tensors, not {type(x)}")
            expect(not (x.node and x.node.parents), "an optimizer trains only leaves")
            expect(groups.setdefault(x, group) == group, "a parameter is in two groups that differ")
    expect(groups, "the optimizer got no parameters")
    return groups


def check_numbers(settings: dict[str, Any]) -> None:
    """A function of the step is checked as it is called."""
    for name, value in settings.items():
        if not callable(value):
            at_least_zero(name, value)


def check_in_place(returned: Any) -> None:
    expect(returned is None, "update must change the weight in place, as in `weight -= step`")


def flat_state(optimizer: Any) -> dict[str, np.ndarray]:
    """What `state_dict` copies."""
    flat = {"steps": np.array(optimizer.steps)}
    for i, parameter in enumerate(optimizer.groups):
        for name, value in optimizer.state.get(parameter, {}).items():
            expect(
                isinstance(name, str) and (backend.is_array(value) or isinstance(value, NUMBERS)),
                f"the optimizer's state[{name!r}] cannot be saved, as it is a "
                f"{type(value).__name__}; keep only numbers and arrays there, each under a name",
            )
            flat[f"{i}.{name}"] = backend.to_numpy(value)
    return flat


def parse_state(saved: Mapping[str, Any], optimizer: Any) -> tuple[int, dict[Tensor, State]]:
    """The inverse of `state_dict`. A parameter that was never updated has no state."""
    arrays = {name: backend.from_anywhere(raw(value)) for name, value in saved.items()}

    def take(key: str, shape: tuple[int, ...]) -> np.ndarray:
        expect(key in arrays, f"the optimizer's state lacks {key}")
        array = arrays.pop(key)
        expect(array.shape == shape, f"{key} must have shape {shape}, not {array.shape}")
        return array

    steps, state = int(take("steps", ())), {}
    averages = optimizer.averages
    is_ours = optimizer.update.__module__.startswith(f"{__package__}.")
    for i, x in enumerate(optimizer.groups):
        if f"{i}.step" in arrays:
            dtype = np.float32 if backend.is_half(x) else x.dtype
            own: dict[str, Any] = {"step": int(take(f"{i}.step", ()))}
            state[x] = own | {name: take(f"{i}.{name}", x.shape).astype(dtype) for name in averages}
            # Anyone else's update may keep more: numbers, or arrays of any shape.
            for key in [] if is_ours else [key for key in arrays if key.startswith(f"{i}.")]:
                state[x][key.partition(".")[2]] = as_kept(arrays.pop(key), x)
    expect(not arrays, f"the optimizer's state has unexpected keys: {', '.join(arrays)}")
    return steps, state


def as_kept(array: np.ndarray, parameter: Tensor) -> Any:
    is_number = array.ndim == 0 and array.dtype in (bool, int, float)
    return array.item() if is_number else backend.on_device_of(parameter, array.copy())


def not_finite(parameters: list[Tensor]) -> Diverged:
    culprits = (
        f"the gradient of {getattr(x, 'name', '') or 'a Tensor'} (parameter {i}, shape {x.shape})"
        for i, x in enumerate(parameters)
        if x.grad is not None and not np.isfinite(x.grad).all()
    )
    return Diverged(
        f"{next(culprits, 'the norm of the gradients')} is not finite, so no weight was changed; "
        "explain.find_nan() finds the op"
    )
