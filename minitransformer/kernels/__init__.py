"""Faster twins of the readable rules, and the one place that picks between them.

A kernel has its rule's name and signature. It returns NotImplemented for an input that it
does not support, and the rule runs in its place. A kernel that fails raises.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from .. import backend
from ..autograd.tensor import depth, setting
from . import cpu, cuda, half

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS = {"cpu": cpu.KERNELS, "cuda": cuda.KERNELS}
# The CUDA kernels are opt-in until they have passed on a real GPU (docs/gpu.md).
ON_BY_DEFAULT = {"cpu": True, "cuda": False}

enabled: ContextVar[bool | None] = ContextVar("enabled", default=None)
picked: ContextVar[list[str] | None] = ContextVar("picked", default=None)  # names of kernels run


@contextlib.contextmanager
def use_kernels(on: bool | None) -> Iterator[None]:
    """Turn all kernels on or off inside this block. None means each device's default."""
    with setting(enabled, on):
        yield


def are_on(device: str) -> bool:
    choice = enabled.get()
    return ON_BY_DEFAULT[device] if choice is None else choice


def replaceable(rule: Function) -> Function:
    """Run the device's kernel of the same name, if there is one and it takes the input."""
    name = rule.__name__

    @functools.wraps(rule)
    def pick(*arrays: Any, **options: Any) -> Any:
        device = "cuda" if backend.on_gpu(arrays[0]) else "cpu"
        # Inside `mt.grad` a pullback may be handed a Tensor, which only a rule can take.
        if are_on(device) and name in KERNELS[device] and not depth.get():
            result = KERNELS[device][name](*arrays, **options)
            if result is not NotImplemented:
                if (log := picked.get()) is not None:
                    log.append(name)
                return result
        if half.needs_float32(name, device, arrays[0]):
            return half.in_float32(pick, arrays, options)
        return rule(*arrays, **options)

    return cast(Function, pick)
