"""Which kernel takes an array: the CPU's, or a GPU's once they have proved right on it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..support.backend import Array, on_gpu
from ..support.errors import log_note
from ..support.slots import SLOTS
from . import cpu, cuda
from .cuda import launch, vetting
from .guard import enabled, use_kernels

KERNELS = {"cpu": cpu.KERNELS, "cuda": cuda.KERNELS}

# By GPU: the dtypes that passed, or None if one failed.
vetted: dict[int, set[np.dtype] | None] = {}


def kernel_for(name: str, first: Array) -> Callable[..., Any] | None:
    if not on_gpu(first):
        return KERNELS["cpu"].get(name)
    may_run = enabled.get() or agree_on(first.device, first.dtype)
    return KERNELS["cuda"].get(name) if may_run else None


def agree_on(gpu: Any, dtype: np.dtype) -> bool:
    passed = vetted.setdefault(gpu.id, set())
    if passed is None or dtype in passed or not launch.is_built_for(dtype):
        return passed is not None
    pairs = {name: (kernel, SLOTS[name]) for name, kernel in cuda.KERNELS.items()}
    # Training in 16 bits uses the float32 kernels too.
    for each in {dtype, launch.accumulator(dtype)} - passed:
        with gpu, use_kernels(False):
            wrong = vetting.verdict(pairs, each)
        if wrong != vetting.ALL_AGREE:
            vetted[gpu.id] = None
            log_note(
                f"the CUDA kernel for {wrong} does not agree with its rule on this GPU in {each}, "
                "so the readable rules run in place of all kernels"
            )
            return False
        passed.add(each)
    return True
