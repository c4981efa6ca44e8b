"""An optimizer's state as a dict of arrays, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, raw
from ..nn.checks import expect
from ..support import backend
from ..support.package import is_ours

State = dict[str, Any]  # one parameter's
NUMBERS = int | float | np.number | np.bool_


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
    keeps_more = not is_ours(optimizer.update)
    for i, x in enumerate(optimizer.groups):
        if f"{i}.step" in arrays:
            dtype = np.float32 if backend.is_half(x) else x.dtype
            own: dict[str, Any] = {"step": int(take(f"{i}.step", ()))}
            state[x] = own | {name: take(f"{i}.{name}", x.shape).astype(dtype) for name in averages}
            # Anyone else's update may keep more: numbers, or arrays of any shape.
            for key in [key for key in arrays if keeps_more and key.startswith(f"{i}.")]:
                state[x][key.partition(".")[2]] = as_kept(arrays.pop(key), x)
    expect(not arrays, f"the optimizer's state has unexpected keys: {', '.join(arrays)}")
    return steps, state


def as_kept(array: np.ndarray, parameter: Tensor) -> Any:
    is_number = array.ndim == 0 and array.dtype in (bool, int, float)
    return array.item() if is_number else backend.on_device_of(parameter, array.copy())
