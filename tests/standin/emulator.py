"""cupy.RawModule for the stand-in: builds CUDA source with g++, and runs it on the CPU."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from . import arrays

FAULTS = {
    1: "some threads skipped a barrier or a shuffle",
    2: "the arguments' number or sizes differ from the kernel's",
    3: "a block must be whole warps, and at most 1,024 threads",
}
backward = [False]  # whether warps and lanes take their turns last first


class KernelFault(Exception):
    pass


def require():
    if not (shutil.which("g++") and sys.platform == "linux"):
        if os.environ.get("CI"):
            pytest.fail("CI must run the CUDA emulator, which needs g++ on Linux")
        pytest.skip("the CUDA emulator needs g++ on Linux")


@functools.cache
def build(code):
    exports = "".join(f"\nEXPORT({name})" for name in re.findall(r"__global__ void (\w+)", code))
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernels.so"
        subprocess.run(
            [
                *("g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE"),
                "-fno-gnu-unique",  # or every build would share one copy of each static
                *("-I", Path(__file__).with_name("include"), "-include", "cuda_on_cpu.h"),
                *("-x", "c++", "-", "-o", library),
            ],
            input=(code + exports).encode(),
            check=True,
        )
        return ctypes.CDLL(library)


class RawModule:
    def __init__(self, code, options=()):
        require()
        self.library = build(code)

    def get_function(self, name):
        return functools.partial(run, getattr(self.library, f"launch_{name}"))


def run(kernel, grid, block, args):
    """Passes arguments as CuPy does: an array as its address, a Python number as 8 bytes."""
    arrays.counts["launches"] += 1
    on_device = [x for x in args if isinstance(x, arrays.ndarray)]
    values = [np.array(x.data.ptr if isinstance(x, arrays.ndarray) else x) for x in args]
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    sizes = (ctypes.c_int * len(values))(*(value.itemsize for value in values))
    if fault := kernel(*grid, *block, pointers, sizes, len(values), backward[0]):
        raise KernelFault(FAULTS[fault])
    for guarded in (x.guarded for x in on_device if x.guarded is not None):
        if (guarded[: arrays.GUARD] != 0xFF).any() or (guarded[-arrays.GUARD :] != 0xFF).any():
            raise KernelFault("a write outside an array")
