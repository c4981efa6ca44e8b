"""NumPy or CuPy, chosen from the data.

Most code needs nothing from here: `np.exp(x)` hands a CuPy array to CuPy by itself.
What remains is making new arrays, moving them, and finding out whether a GPU works.
"""

import functools
import re
import sys
from typing import Any, TypeAlias

import numpy as np

from .errors import InputError

Array: TypeAlias = Any  # a NumPy or CuPy array; inside `mt.grad`, also a Tensor

INSTALL_CUPY = 'in a clone of minitransformer, run: pip install ".[cuda13]" (or ".[cuda12]")'


def on_gpu(array: Array) -> bool:
    cupy = sys.modules.get("cupy")  # no CuPy array can exist before CuPy is imported
    return cupy is not None and isinstance(array, cupy.ndarray)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or on_gpu(value)


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype.name == "bfloat16"


def is_half(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.itemsize == 2 and x.dtype.kind in "fV"


def widen(x: Any) -> Any:
    """16-bit floats as float32, in which every sum is taken. In float16, 2048 + 1 is 2048."""
    return x.astype(np.float32) if is_half(x) else x


def device_of(array: Array) -> str:
    if type(array) is np.ndarray:
        return "cpu"
    if on_gpu(array):
        return f"cuda:{array.device.id}"
    return str(getattr(array, "device", "cpu"))


def namespace(device: str) -> Any:
    """The module that makes arrays on `device`. Naming a GPU makes it the current one."""
    if device == "cpu":
        return np
    match = re.fullmatch(r"cuda(?::(\d+))?", device)
    if not match:
        raise InputError(f"unknown device {device!r}: use 'cpu', 'cuda' or 'cuda:N'")
    cupy = _working_cupy(int(match[1]) if match[1] else None)
    if match[1]:
        cupy.cuda.Device(int(match[1])).use()
    return cupy


def to_numpy(array: Array) -> np.ndarray:
    """The array on the host. For a GPU array, this waits for the device."""
    return array.get() if on_gpu(array) else np.asarray(array)


def to_device(array: Array, device: str) -> Array:
    return to_numpy(array) if device == "cpu" else namespace(device).asarray(array)


def on_device_of(like: Array, array: Array) -> Array:
    """`array`, on the device of `like`."""
    return to_device(array, device_of(like))


@functools.singledispatch
def scatter_add(values: Array, index: tuple[Any, ...], shape: tuple[int, ...]) -> Array:
    """Zeros of `shape` with `values` added at `index`. A repeated index adds each time."""
    xp = namespace(device_of(values))
    out = xp.zeros(shape, values.dtype)
    if any(is_array(part) for part in index):
        xp.add.at(out, index, values)
    else:
        out[index] = values  # slices cannot repeat an element
    return out


def gpu_count() -> int:
    """How many GPUs CuPy sees, or an error that says what is missing."""
    try:
        import cupy
    except ImportError as error:
        raise InputError(f"cuda needs CuPy, which is not installed; {INSTALL_CUPY}") from error
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        raise InputError(
            f"cuda needs an NVIDIA GPU and its driver, and CuPy found none that works ({error}); "
            "install the driver from nvidia.com/drivers and check it with nvidia-smi"
        ) from error


@functools.cache
def _working_cupy(index: int | None) -> Any:
    count = gpu_count()
    if (index or 0) >= count:
        raise InputError(f"there is no cuda:{index or 0}: this machine has {count} GPU(s)")
    cupy = sys.modules["cupy"]
    # CuPy loads each CUDA library on first use, so use them now and not in mid-training.
    with cupy.cuda.Device(index):
        library = "NVRTC and the CUDA headers"
        try:
            probe = cupy.ones((2, 2), np.float32) + 1
            library = "cuBLAS"
            probe @ probe
        except Exception as error:  # the type differs by library and by CuPy version
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"cuda needs {library}, which CuPy could not use ({reason}); {INSTALL_CUPY}"
            ) from error
    return cupy
