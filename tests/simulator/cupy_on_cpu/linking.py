"""Sends CuPy's calls into NVIDIA's code to ours. Only this process's memory is changed."""

import contextlib
import ctypes
import importlib
import re
import subprocess
from typing import Any

from . import cub, cublas
from .compiler import build
from .device import address_of, device
from .pointers import for_c

BINDINGS = ("cuda.bindings.cyruntime", "cuda.bindings.cydriver", "nvmath.bindings.cycublas")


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


def provide(name: str, version: int, functions: dict[str, Any]) -> None:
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


def cublas_functions() -> dict[str, Any]:
    functions = {name: for_c(function) for name, function in cublas.FUNCTIONS.items()}
    # Not in Python, because CuPy destroys its handle while the interpreter is shutting down.
    functions |= dict.fromkeys(cublas.NOTHING_TO_DO, device().succeed)
    return functions | {"cublasCreate_v2": device().create_handle}


def provide_cublas(binding: str) -> None:
    """Before 14.3, CuPy links to cuBLAS. Provide each function that its `binding` names."""
    table = subprocess.check_output(["nm", "--dynamic", "--undefined-only", binding], text=True)
    versions = dict(re.findall(r"(cublas\w+)@libcublas\.so\.(\d+)", table))
    functions = dict.fromkeys(versions, for_c(cublas.not_supported)) | cublas_functions()
    provide("cublas", int(versions["cublasGemmEx"]), functions)


def patch_bindings() -> None:
    """From 14.3 on, CuPy takes each function from a Cython capsule in NVIDIA's bindings."""
    set_pointer = ctypes.pythonapi.PyCapsule_SetPointer
    set_pointer.argtypes = ctypes.py_object, ctypes.c_void_p
    blas = {name.removesuffix("_v2"): x for name, x in cublas_functions().items()}
    for module in BINDINGS:
        for name, capsule in importlib.import_module(module).__pyx_capi__.items():
            if name in blas or (name.startswith("cu") and hasattr(device(), name)):
                set_pointer(capsule, address_of(blas.get(name) or device()[name]))
