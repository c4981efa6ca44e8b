"""Finding out whether a GPU works and, if it does not, what to do about it."""

import functools
import re
import sys
import tempfile
from typing import Any

import numpy as np

from .errors import InputError, require

INSTALL = 'in a clone of minitransformer, run: pip install ".[cuda{}]"'
TAKE_CUDA_12 = f"run: pip uninstall cupy-cuda13x; and then, {INSTALL.format(12)}"


def cupy_on(device: str) -> Any:
    """CuPy, once it has worked on this GPU. "cuda:N" becomes this thread's current one."""
    match = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not match:
        raise InputError(f"unknown device {device!r}: use 'cpu', 'cuda' or 'cuda:N'")
    cupy = working_cupy(int(match[1]) if match[1] else None)
    if match[1]:
        cupy.cuda.Device(int(match[1])).use()
    return cupy


def current() -> str:
    """This thread's current GPU, or "cpu" if none is in use. A new thread starts on cuda:0."""
    is_in_use = working_cupy.cache_info().currsize
    return f"cuda:{sys.modules['cupy'].cuda.Device().id}" if is_in_use else "cpu"


def count() -> int:
    """How many GPUs CuPy sees, or an error that says what is missing."""
    cupy = require("cupy", "cuda12")
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        cause = f"cuda needs an NVIDIA GPU and its driver, and CuPy found none that works ({error})"
        raise InputError(f"{cause}; {driver_advice(cupy)}") from error


@functools.cache
def working_cupy(index: int | None) -> Any:
    if (index or 0) >= count():
        raise InputError(f"there is no cuda:{index or 0}: this machine has {count()} GPU(s)")
    cupy = sys.modules["cupy"]
    # CuPy loads each CUDA library on first use, so use them now and not in mid-training.
    with cupy.cuda.Device(index):
        library = "NVRTC and the CUDA headers"
        try:
            probe = cupy.ones((2, 2), np.float32) + 1
            library = "cuBLAS"
            probe @ probe
        except Exception as error:  # the type differs by library and by CuPy version
            cause = f"cuda needs {library}, which CuPy could not use ({str(error).strip()[:400]})"
            raise InputError(f"{cause}; {library_advice(cupy)}") from error
    return cupy


def built_for(cupy: Any) -> int:
    """The major version of CUDA that this CuPy needs."""
    return int(cupy.cuda.driver.get_build_version() // 1000)


def driver_advice(cupy: Any) -> str:
    driver = cupy.cuda.runtime.driverGetVersion() // 1000  # 0 if there is none
    if not 0 < driver < built_for(cupy):
        return "install the driver from nvidia.com/drivers and check it with nvidia-smi"
    advice = TAKE_CUDA_12 if driver == 12 else "update it from nvidia.com/drivers"
    return f"this CuPy is for CUDA {built_for(cupy)}, and the driver for CUDA {driver}, so {advice}"


def library_advice(cupy: Any) -> str:
    # NVRTC reads CuPy's headers, and a source file in the temporary folder (cupy issue 7581).
    for path in (cupy.__path__[0], tempfile.gettempdir()):
        if sys.platform == "win32" and not path.isascii():
            cause = f"on Windows, NVRTC cannot open a path with non-ASCII letters, such as {path}"
            return f"{cause}; make the virtual environment, and set TMP and TEMP, under C:\\work"
    if built_for(cupy) > 12 and int(cupy.cuda.Device().compute_capability) < 75:
        return f"CUDA 13 dropped GPUs below compute capability 7.5, so {TAKE_CUDA_12}"
    return f"to get CUDA's libraries, {INSTALL.format(built_for(cupy))}"
