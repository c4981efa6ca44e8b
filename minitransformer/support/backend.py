"""NumPy or CuPy, chosen from the data.

Most code needs nothing from here: `np.exp(x)` hands a CuPy array to CuPy by itself.
What remains is making new arrays and moving them.
"""

import functools
import numbers
import sys
from typing import Any, TypeAlias

import numpy as np

from . import gpu

Array: TypeAlias = Any  # a NumPy or CuPy array; inside `mt.grad`, also a Tensor


def on_gpu(array: Array) -> bool:
    cupy = sys.modules.get("cupy")  # no CuPy array can exist before CuPy is imported
    return cupy is not None and isinstance(array, cupy.ndarray)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or on_gpu(value)


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or (dtype.kind == "V" and dtype.name == "bfloat16")


def is_numeric(value: Any) -> bool:
    return isinstance(value, numbers.Number | list | tuple | range) or hasattr(value, "dtype")


def real_numbers(array: Array) -> Array:
    if array.dtype.kind in "cOSUTMm":
        raise TypeError(f"a Tensor holds numbers that are real, and this data is {array.dtype}")
    return array


def is_half(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.itemsize == 2 and x.dtype.kind in "fV"


def widen(x: Any) -> Any:
    """16-bit floats as float32, in which every sum is taken. In float16, 2048 + 1 is 2048."""
    return x.astype(np.float32) if is_half(x) else x


def narrow(result: Array, source: Any, *others: Any) -> Array:
    """Undo `widen` on a result, if all that it came from had the same 16-bit dtype."""
    alike = is_half(source) and all(x.dtype == source.dtype for x in others)
    return result.astype(source.dtype) if alike else result


def device_of(array: Array) -> str:
    if type(array) is np.ndarray:
        return "cpu"
    if on_gpu(array):
        return f"cuda:{array.device.id}"
    return str(getattr(array, "device", "cpu"))


def namespace(device: str) -> Any:
    """The module that makes arrays on `device`. Naming a GPU makes it the current one."""
    return np if device == "cpu" else gpu.cupy_on(device)


def to_numpy(array: Array) -> np.ndarray:
    """The array on the host. For a GPU array, this waits for the device."""
    return array.get() if on_gpu(array) else np.asarray(array)


def from_anywhere(value: Any) -> np.ndarray:
    """On the host, also from PyTorch, whose tensors may need a gradient or be bfloat16."""
    if hasattr(value, "is_floating_point"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    return to_numpy(value)


def to_device(array: Array, device: str) -> Array:
    return to_numpy(array) if device == "cpu" else namespace(device).asarray(array)


def on_device_of(like: Array, array: Array) -> Array:
    """`array`, on the device of `like`."""
    return array if type(like) is type(array) is np.ndarray else to_device(array, device_of(like))


def checked_index(x: Array, index: tuple[Any, ...]) -> tuple[Any, ...]:
    """`index`, with its arrays on x's device. NumPy judges it, since CuPy wraps a bad index."""
    if not any(map(is_array, index)):
        return index
    if on_gpu(x):
        on_host = tuple(to_numpy(part) if on_gpu(part) else part for part in index)
        np.empty(x.shape, dtype=[])[on_host]  # its elements take no memory
    return tuple(on_device_of(x, part) if is_array(part) else part for part in index)


def zero_unless(keep: Array, x: Array) -> Array:
    """np.where(keep, x, 0). A product is several times as quick, but 0·∞ is NaN."""
    is_safe = type(x) is type(keep) is np.ndarray and np.isfinite(x).all()
    return x * keep if is_safe else np.where(keep, x, 0)


def places_of_largest(x: Array, count: int) -> Array:
    """In each row, in any order. A partition is far quicker than a sort, but CuPy's waits."""
    return (np.argsort(-x) if on_gpu(x) else np.argpartition(-x, count - 1))[..., :count]


@functools.singledispatch
def scatter_add(values: Array, index: tuple[Any, ...], shape: tuple[int, ...]) -> Array:
    """Zeros of `shape` with `values` added at `index`. A repeated index adds each time."""
    xp = namespace(device_of(values))
    if not any(is_array(part) for part in index):
        out = xp.zeros(shape, values.dtype)
        out[index] = values  # slices cannot repeat an element
        return out
    wide = widen(values)
    out = xp.zeros(shape, wide.dtype)
    xp.add.at(out, index, wide)
    return out.astype(values.dtype, copy=False)
