"""What real CuPy and NVRTC can tell us with no GPU. CI must have both."""

import importlib
import inspect
import os
import re
import site
from pathlib import Path

import numpy as np
import pytest

from minitransformer.kernels.cuda import launch

from .. import standin
from ..conftest import why_no_gpu
from ..helpers import command, spawn
from ..standin import arrays


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="module")
def real():
    try:
        return importlib.import_module("cupy")
    except ImportError:
        missing("CuPy")


def keywords_of(function):
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # compiled by Cython, which puts the signature in the docstring
        return set(re.findall(r"\w+", function.__doc__.partition(")")[0]))


def test_the_standin_allows_only_what_cupy_has(real):
    for owner, table in (
        (real, arrays.CREATORS | arrays.FUNCTIONS),
        (real.ndarray, arrays.METHODS),
    ):
        for name, keywords in table.items():
            function = getattr(owner, name)
            assert not keywords or keywords <= keywords_of(function), name
    for name in arrays.UFUNCS:
        assert callable(getattr(real, getattr(np, name).__name__))
    for name in ("T", "data", "device", "flags", "get", "__array_ufunc__", "__array_function__"):
        assert hasattr(real.ndarray, name)


def test_the_standins_modules_mirror_cupys(real):
    def compare(fake, genuine):
        for name, value in vars(fake).items():
            if not name.startswith("__") and name not in ("counts", "compute_types"):
                assert hasattr(genuine, name), name
                if type(value).__name__ == "SimpleNamespace":
                    compare(value, getattr(genuine, name))
                elif isinstance(value, int):
                    assert value == getattr(genuine, name)

    compare(standin.make_cupy(), real)
    assert {"code", "options"} <= keywords_of(real.RawModule)
    assert all(hasattr(real.cuda.Device, x) for x in ("use", "compute_capability", "pci_bus_id"))


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", launch.DTYPES)
def test_every_kernel_compiles_under_nvrtc(real, dtype, architecture):
    roots = [*site.getsitepackages(), os.environ.get("CUDA_PATH", "/usr/local/cuda")]
    patterns = ("nvidia/*/include/cuda_fp16.h", "include/cuda_fp16.h")
    headers = [path for root in roots for pattern in patterns for path in Path(root).glob(pattern)]
    nvrtc = real.cuda.nvrtc
    try:
        nvrtc.getVersion()
    except Exception:
        headers = []
    if not headers:
        missing("NVRTC and the CUDA headers")

    program = nvrtc.createProgram(launch.source(dtype), "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(
            program, [*launch.OPTIONS, f"-arch={architecture}", f"-I{headers[0].parent}"]
        )
    finally:
        assert nvrtc.getProgramLog(program).strip("\0\n ") == ""  # not even a warning
    binary = nvrtc.getCUBIN(program)
    names = launch.signatures(np.dtype(np.float32))
    assert len(names) == launch.source(dtype).count("__global__")
    assert all(name.encode() in binary for name in names)


def test_with_cupy_but_no_driver_cuda_says_so(real):
    if not why_no_gpu():
        pytest.skip("this machine has a working GPU")
    done = spawn(command("check", "--device", "cuda"), text=True)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert "cuda needs" in done.stderr and "install" in done.stderr
