"""What a test's "cuda" is: a real GPU if there is one, and otherwise the simulator or nothing."""

import contextlib
import functools
import os
import subprocess
import sys

import cupy_on_cpu
import pytest

import minitransformer as mt
from minitransformer.support import backend

from .helpers import ROOT

SIMULATE = str(ROOT / "tests/simulator/run")  # put in front of a command
SIMULATES_ALL = bool(os.environ.get("CUPY_ON_CPU"))  # pytest itself was started that way


def missing(reason):
    """Skip the test, except in CI, which must have everything that needs no GPU."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@functools.cache
def has_real_gpu():
    """Another process asks, because one that has loaded the real driver cannot load ours."""
    driver = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    program = f"import ctypes, sys; sys.exit(ctypes.CDLL({driver!r}).cuInit(0) != 0)"
    return not subprocess.run([sys.executable, "-I", "-c", program], capture_output=True).returncode


def install_simulator():
    """It has no GPU until a test asks for one, so `--device auto` still means the CPU."""
    if not SIMULATES_ALL and not has_real_gpu() and not cupy_on_cpu.why_not():
        cupy_on_cpu.install(gpus=0)


@functools.cache
def why_no_gpu():
    if not has_real_gpu():
        return "needs a real GPU"
    try:
        backend.namespace("cuda")
    except mt.InputError as error:
        return str(error)
    return None


class Simulator:
    """What the `simulator` fixture gives."""

    configured = staticmethod(cupy_on_cpu.configured)

    def __init__(self):
        self.reset()

    def reset(self):
        self.before = cupy_on_cpu.counts()

    @property
    def counts(self):
        """What the device has been asked to do since the test began, or since `reset`."""
        return cupy_on_cpu.counts() - self.before


@contextlib.contextmanager
def simulated():
    """Two GPUs with no memory pool, so that each new array is NaN and has exact bounds."""
    if has_real_gpu() and not SIMULATES_ALL:
        pytest.skip("needs the simulator, and this process has a real GPU")
    if reason := cupy_on_cpu.why_not():
        missing(reason)
    with cupy_on_cpu.configured(gpus=2):
        cupy = backend.namespace("cuda:0")
        backend.namespace("cuda")  # its first use probes the GPU, which no test wants to count
        allocator = cupy.cuda.get_allocator()
        cupy.cuda.set_allocator(None)
        try:
            yield Simulator()
        finally:
            cupy.cuda.set_allocator(allocator)
            cupy.cuda.Device(0).use()
            mt.support.gpu.working_cupy.cache_clear()


def gpu(may_simulate):
    """A context in which "cuda" works."""
    if SIMULATES_ALL:
        return simulated()
    if not (reason := why_no_gpu()):
        return contextlib.nullcontext()
    if os.environ.get("REQUIRE_GPU"):
        pytest.fail(reason)
    return simulated() if may_simulate else pytest.skip(reason)


def in_both_orders():
    """Runs a loop's body twice on the simulator, where a missing barrier shows in only one."""
    if has_real_gpu() and not SIMULATES_ALL:
        return [contextlib.nullcontext()]
    return [cupy_on_cpu.configured(backward=backward) for backward in (False, True)]
