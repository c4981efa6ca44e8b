"""For the libraries written in Python: C's types as annotations, and memory as arrays."""

import ctypes
import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np

from .device import IllegalAddress, callback, device

Int = Annotated[int, ctypes.c_int]
Word = Annotated[int, ctypes.c_int64]  # any pointer or 64-bit integer
Shape = tuple[int, ...]


def for_c(function: Callable[..., int | None]) -> Any:
    """A C function whose parameters have the types that `function` is annotated with."""
    hints = [hint for name, hint in function.__annotations__.items() if name != "return"]
    return callback(function, *(hint.__metadata__[0] for hint in hints))


def bytes_spanned(dtype: Any, shape: Shape, steps: Shape) -> int:
    if not steps or 0 in shape:
        return np.dtype(dtype).itemsize * math.prod(shape)
    last = sum((length - 1) * step for length, step in zip(shape, steps, strict=True))
    return np.dtype(dtype).itemsize * (last + 1)


def host_array(address: int, dtype: Any, shape: Shape = (), steps: Shape = ()) -> np.ndarray:
    """A view of the memory at `address`. `steps` are strides, in elements."""
    memory = (ctypes.c_char * bytes_spanned(dtype, shape, steps)).from_address(address)
    strides = [step * np.dtype(dtype).itemsize for step in steps]
    return np.ndarray(shape, dtype, memory, strides=strides or None)


def device_array(address: int, dtype: Any, shape: Shape = (), steps: Shape = ()) -> np.ndarray:
    """The same, of memory that the device must have allocated."""
    size = bytes_spanned(dtype, shape, steps)
    if size and device().gpu_holding(address, size) < 0:
        raise IllegalAddress(f"a library was given {size} bytes at {address:#x}, not all allocated")
    return host_array(address, dtype, shape, steps)
