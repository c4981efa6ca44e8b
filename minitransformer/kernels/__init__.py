"""Faster twins of the readable rules. Importing this package attaches them to their slots.

A kernel has its rule's name and signature. It returns NotImplemented for an input that it
does not support, and the rule runs in its place. A kernel that fails raises.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..autograd.tensor import depth
from ..decoding import beam  # noqa: F401  (these have slots too)
from ..nn import llama  # noqa: F401
from ..support import backend, packing  # noqa: F401
from ..support.modes import Mode, temporarily
from ..support.slots import CHOOSERS, SLOTS
from . import cpu, cuda, half
from .edits import Watch

KERNELS = {"cpu": cpu.KERNELS, "cuda": cuda.KERNELS}
# The CUDA kernels are opt-in until they have passed on a real GPU (docs/gpu.md).
ON_BY_DEFAULT = {"cpu": True, "cuda": False}

enabled: ContextVar[bool | None] = ContextVar("enabled", default=None)
despite_edits = ContextVar("despite_edits", default=False)  # `check` tests a kernel by itself
log: ContextVar[list[str] | None] = ContextVar("log", default=None)  # names of the kernels run

watch = Watch(
    {name: SLOTS[name].__wrapped__ for table in KERNELS.values() for name in table},
    classes={"decoder_layer": cpu.folding.REPLACES},
)


def use_kernels(on: bool | None) -> Mode:
    """Turn all kernels on or off inside this block. None means each device's default."""
    return temporarily(enabled, on)


def are_on(device: str) -> bool:
    choice = enabled.get()
    return ON_BY_DEFAULT[device] if choice is None else choice


def chooser(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Run the device's kernel of the same name, if there is one and it takes the input."""
    name = rule.__name__

    def choose(arrays: tuple[Any, ...], options: dict[str, Any]) -> Any:
        first = arrays[0]
        device = "cpu" if type(first) is np.ndarray or not backend.on_gpu(first) else "cuda"
        # Inside `mt.grad` a pullback may be handed a Tensor, which only a rule can take.
        kernel = KERNELS[device].get(name) if are_on(device) and not depth.get() else None
        if kernel and (despite_edits.get() or watch.unedited(name)):
            result = kernel(*arrays, **options)
            if result is not NotImplemented:
                if (names := log.get()) is not None:
                    names.append(name)
                return result
        if half.needs_float32(name, device, first):
            return half.in_float32(SLOTS[name], arrays, options)
        return rule(*arrays, **options)

    return choose


for slot in SLOTS.values():
    CHOOSERS[slot] = chooser(slot.__wrapped__)
