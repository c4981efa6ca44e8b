"""What real CuPy and NVRTC can tell us with no GPU. CI must have both."""

import importlib
import os
import site
from pathlib import Path

import numpy as np
import pytest

from minitransformer.kernels.cuda import launch

from ..devices import SIMULATES_ALL, missing, why_no_gpu
from ..helpers import command, spawn


@pytest.fixture(scope="module")
def real():
    try:
        return importlib.import_module("cupy")
    except ImportError:
        missing("needs CuPy")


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
        missing("needs NVRTC and the CUDA headers")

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
    if SIMULATES_ALL or not why_no_gpu():
        pytest.skip("this machine has a working GPU")
    done = spawn(command("check", "--device", "cuda"), text=True)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert "cuda needs" in done.stderr and "install" in done.stderr
