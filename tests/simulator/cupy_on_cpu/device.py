"""Python's side of native/: loading it, its settings and counts, and calls in both directions."""

import atexit
import contextlib
import ctypes
import functools
import os
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from ctypes import c_long, c_void_p
from typing import Any

from .compiler import NATIVE, build

DEFAULTS = {"gpus": 1, "arch": 80, "megabytes": 8192, "backward": 0}
COUNTS = (
    *("launches", "float64", "products", "cub", "uploads", "downloads", "copies", "memsets"),
    *("waits", "mallocs"),
)
ILLEGAL_ADDRESS = 700

callbacks: list[Any] = []  # C holds only their addresses


class Settings(ctypes.Structure):
    _fields_ = tuple((name, c_long) for name in DEFAULTS)


class Counts(ctypes.Structure):
    _fields_ = tuple((name, c_long) for name in COUNTS)


class IllegalAddress(Exception):
    """A library was given memory that the device has not allocated."""


@functools.cache
def device() -> ctypes.CDLL:
    """Its name is the driver's, so CuPy finds it already loaded."""
    source = "\n".join(path.read_text("utf-8") for path in sorted(NATIVE.glob("*.cpp")))
    library = build(source, "c++", "-O2", "-std=c++20", "-Wl,-soname,libcuda.so.1")
    library.reserve_arena.restype = library.redirect.restype = ctypes.c_bool
    library.gpu_holding.argtypes = c_void_p, ctypes.c_size_t
    library.redirect.argtypes = c_void_p, c_void_p
    if not library.reserve_arena():
        raise OSError("cupy-on-cpu could not reserve its device memory")
    for name, default in DEFAULTS.items():
        value = int(os.environ.get(f"CUPY_ON_CPU_{name.upper()}", default))
        setattr(Settings.in_dll(library, "settings"), name, value)
    if os.environ.get("CUPY_ON_CPU_COUNTS"):
        atexit.register(lambda: print("cupy-on-cpu:", dict(counts()), file=sys.stderr))
    return library


def settings() -> Settings:
    """The card. CuPy asks for `arch` only once, so set that one through the environment."""
    return Settings.in_dll(device(), "settings")


@contextlib.contextmanager
def configured(**changes: int) -> Iterator[None]:
    """Other settings, inside this block."""
    before = {name: getattr(settings(), name) for name in changes}
    try:
        for name, value in changes.items():
            setattr(settings(), name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(settings(), name, value)


def counts() -> Counter[str]:
    """What the device has been asked to do so far. Subtract two to see what lies between."""
    numbers = Counts.in_dll(device(), "counts")
    return +Counter({name: getattr(numbers, name) for name in COUNTS})


def address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def callback(function: Callable[..., int | None], *types: Any) -> Any:
    """`function` for C to call. C cannot take an exception, so one ends the process."""

    def guarded(*args: Any) -> int:
        try:
            return function(*args) or 0
        except Exception:
            print(f"cupy-on-cpu itself failed:\n{traceback.format_exc()}", file=sys.__stderr__)
            os._exit(70)

    callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int64, *types)(guarded))
    return callbacks[-1]


def submit(count: str, work: Callable[[], None]) -> int:
    """Count a library's call and do its work. Returns a status."""
    numbers = Counts.in_dll(device(), "counts")
    setattr(numbers, count, getattr(numbers, count) + 1)
    try:
        with sys.modules["numpy"].errstate(all="ignore"):  # a GPU never warns
            work()
    except IllegalAddress as error:
        print(f"cupy-on-cpu: {error}", file=sys.stderr)
        return ILLEGAL_ADDRESS
    return 0
