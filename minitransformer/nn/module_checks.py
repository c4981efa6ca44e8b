"""What a module checks as its attributes are set, and as it is called."""

import functools
import inspect
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..support.errors import InputError


def check_assignment(name: str, old: Any, value: Any) -> None:
    """Setting an attribute of a module, in the ways that would not do what they seem to."""
    if name == "requires_grad":
        cause = "a module's requires_grad would change no parameter"
        raise InputError(f"{cause}; write module.requires_grad_({value})")
    is_plain = isinstance(value, Tensor | np.ndarray) and not getattr(value, "is_parameter", False)
    if is_plain and getattr(old, "is_parameter", False) and not getattr(value, "level", 0):
        raise InputError(
            f"{name} is a Parameter, and this value would not be trained or saved; write "
            f"{name}.data[...] = array or {name} = nn.Parameter(values), or else `del` it first"
        )


def keywords_for(forward: Any, given: dict[str, Any]) -> Any:
    """Leaves out `cache=None` where that is the default, or `forward` knows of no cache."""
    if given.get("cache", ...) is None and needs_no_cache(getattr(forward, "__func__", forward)):
        return {name: value for name, value in given.items() if name != "cache"}
    return given


@functools.lru_cache(maxsize=16)
def needs_no_cache(forward: Any) -> bool:
    parameter = inspect.signature(forward).parameters.get("cache")
    return parameter is None or parameter.default is None
