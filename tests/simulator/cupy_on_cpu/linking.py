"""Sends CuPy's calls into NVIDIA's code to ours. Only this process's memory is changed."""

import contextlib
import ctypes
import re
import subprocess
from typing import Any

from . import cub, cublas
from .compiler import build
from .device import address_of, device
from .pointers import for_c


def redirect(name: str, address: int, replacement: Any) -> None:
    if not device().redirect(address, replacement):
        raise OSError(f"cupy-on-cpu could not replace {name}")


def unmangled(symbol: str) -> str:
    """The name of a C++ function, which is stored as _Z, its length, itself and its types."""
    mangled = re.fullmatch(r"_Z(\d+)(\w+)", symbol)
    return mangled[2][: int(mangled[1])] if mangled else symbol


def patch_extension(path: str) -> None:
    """Replace the CUDA runtime, CUB and Thrust inside one of CuPy's compiled modules."""
    table = subprocess.check_output(["nm", "--no-sort", path], text=True)
    offsets = {name: int(at, 16) for at, name in re.findall(r"^(\w+) [tT] (\w+)$", table, re.M)}
    exported = next(name for name in offsets if name.startswith("PyInit_"))
    base = address_of(ctypes.CDLL(path)[exported]) - offsets[exported]
    for symbol, offset in offsets.items():
        name = unmangled(symbol)
        if name in cub.FUNCTIONS:
            redirect(name, base + offset, for_c(cub.FUNCTIONS[name]))
        elif name.startswith("cuda") and hasattr(device(), name):
            redirect(name, base + offset, device()[name])


def provide(name: str, version: str, functions: dict[str, Any]) -> None:
    """Load an NVIDIA library that runs these C functions in place of its own.

    A process holds one library of a name. PyTorch's CUDA build needs the real one in order to
    be imported, so where that is installed it is loaded and patched.
    """
    from cuda import pathfinder

    soname = f"lib{name}.so.{version}"
    with contextlib.suppress(pathfinder.DynamicLibNotFoundError):
        pathfinder.load_nvidia_dynamic_lib(name)
    try:
        library = ctypes.CDLL(soname)
    except OSError:
        source = "".join(f"void {symbol}() {{}}\n" for symbol in functions)
        room_for_a_jump = "-fpatchable-function-entry=16"
        library = build(source, "c", room_for_a_jump, f"-Wl,-soname,{soname},--default-symver")
    for symbol, function in functions.items():
        redirect(symbol, address_of(library[symbol]), function)


def provide_cublas(binding: str) -> None:
    """cuBLAS, with each function that CuPy's `binding` links to."""
    table = subprocess.check_output(["nm", "--dynamic", "--undefined-only", binding], text=True)
    versions = dict(re.findall(r"(cublas\w+)@libcublas\.so\.(\d+)", table))
    version = versions["cublasGemmEx"]
    functions = dict.fromkeys(versions, for_c(cublas.not_supported))
    functions |= {name: for_c(function) for name, function in cublas.FUNCTIONS.items()}
    # Not in Python, because CuPy destroys its handle while the interpreter is shutting down.
    functions |= dict.fromkeys(cublas.NOTHING_TO_DO, device().succeed)
    functions["cublasCreate_v2"] = device().create_handle
    provide("cublas", version, functions)
