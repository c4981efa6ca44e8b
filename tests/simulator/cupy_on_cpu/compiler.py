"""Builds shared libraries with gcc, and keeps them on disk."""

import ctypes
import functools
import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import threading
from pathlib import Path

NATIVE = Path(__file__).with_name("native")
CACHE = Path(os.environ.get("CUPY_ON_CPU_CACHE", "~/.cache/cupy-on-cpu")).expanduser()


@functools.cache
def why_not() -> str | None:
    """Why the simulator cannot run on this machine, or None if it can."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "the simulator needs x86-64 Linux"
    if not all(map(shutil.which, ("gcc", "g++", "nm"))):
        return "the simulator needs gcc, g++ and nm"
    if int(subprocess.check_output(["gcc", "-dumpversion"], text=True).split(".")[0]) < 12:
        return "the simulator needs gcc 12 or later, for _Float16"
    if not importlib.util.find_spec("cupy"):
        return 'the simulator needs CuPy: pip install ".[simulator]"'
    from cuda import pathfinder

    try:
        pathfinder.load_nvidia_dynamic_lib("nvrtc")
    except pathfinder.DynamicLibNotFoundError:
        return 'the simulator needs NVRTC: pip install ".[simulator]"'
    return None


@functools.cache
def headers() -> list[str]:
    return [path.read_text("utf-8") for path in sorted(NATIVE.glob("*.h"))]


def build(source: str, language: str, *flags: str) -> ctypes.CDLL:
    """Compile and load `source`, which is "c" or "c++"."""
    key = hashlib.sha256(repr((source, flags, headers())).encode()).hexdigest()
    path = CACHE / f"{key[:24]}.so"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Others may be building the same library, so it appears only when it is whole.
        draft = path.with_suffix(f".{threading.get_native_id()}")
        compiler = "g++" if language == "c++" else "gcc"
        options = ["-w", "-pipe", "-shared", "-fPIC", f"-I{NATIVE}", "-o", str(draft)]
        command = [compiler, *options, "-x", language, "-", *flags]
        subprocess.run(command, input=source.encode(), check=True)
        draft.rename(path)
    return ctypes.CDLL(str(path))
