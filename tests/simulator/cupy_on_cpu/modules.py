"""Loads PTX. A kernel is translated and compiled only when CuPy asks for it by name."""

import ctypes
import sys

import numpy as np

from .compiler import build
from .device import address_of, device
from .pointers import Word, for_c, host_array
from .ptx import Module

FLAGS = "-O1 -march=native -fwrapv -fno-strict-aliasing -fno-math-errno -ffp-contract=off -lm"
SUCCESS, OUT_OF_MEMORY, INVALID_PTX, NOT_FOUND = 0, 2, 218, 500

loaded: dict[int, tuple[Module, int]] = {}  # each module, and the address of its variables


def load_module(out: Word, ptx: Word) -> int:
    module, address = Module(ctypes.string_at(ptx).decode()), ctypes.c_int64()
    if contents := bytes(module.globals):
        if device().cudaMalloc(ctypes.byref(address), ctypes.c_size_t(len(contents))):
            return OUT_OF_MEMORY
        ctypes.memmove(address.value, contents, len(contents))
    loaded[id(module)] = module, address.value
    host_array(out, np.int64)[...] = id(module)
    return SUCCESS


def load_function(out: Word, handle: Word, name_address: Word) -> int:
    (module, variables), name = loaded[handle], ctypes.string_at(name_address).decode()
    if name not in module.functions:
        return NOT_FOUND
    try:
        source = module.translate(name)
    except NotImplementedError as error:
        print(f"cupy-on-cpu does not know {error}", file=sys.stderr)
        return INVALID_PTX
    kernel = address_of(build(source, "c", *FLAGS.split()).kernel)
    host_array(out, np.int64, (2,))[...] = kernel, variables
    return SUCCESS


def connect() -> None:
    for function in (load_module, load_function):
        ctypes.c_void_p.in_dll(device(), function.__name__).value = address_of(for_c(function))
