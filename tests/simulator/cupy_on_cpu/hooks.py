"""Connects the simulator to CuPy as CuPy is imported. Until then, nothing happens."""

import importlib
import os
import re
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from .compiler import CACHE
from .device import DEFAULTS
from .nvrtc import hand_over_ptx

CUBLAS = "cupy_backends.cuda.libs.cublas"
WITH_CUDA_INSIDE = ("cupy_backends.cuda.api.runtime", "cupy.cuda.cub", "cupy.cuda.thrust")


def uses_bindings() -> bool:
    """Whether CuPy is 14.3 or later, and so calls CUDA through NVIDIA's Python packages."""
    spec: Any = PathFinder.find_spec("cupy")
    source = Path(spec.origin).with_name("_version.py").read_text("utf-8")
    return tuple(map(int, re.findall(r"(\d+)\.(\d+)\.", source)[0])) >= (14, 3)


class CupyLoader(SourceFileLoader):
    def exec_module(self, module: Any) -> None:
        super().exec_module(module)
        hand_over_ptx()
        importlib.import_module(CUBLAS)  # before CuPy goes looking for the real library
        if os.environ.get("CUPY_ON_CPU_STRICT"):
            module.cuda.set_allocator(None)


class Watcher:
    """Acts as Python is about to import CuPy, or one of its modules that holds CUDA code."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in ("cupy", CUBLAS, *WITH_CUDA_INSIDE):
            return None
        spec = PathFinder.find_spec(name, path)
        if not spec or not spec.origin:
            return None
        # These import NumPy, which must wait until the program has chosen its BLAS threads.
        from . import linking, modules

        if name == "cupy":
            modules.connect()
            spec.loader = CupyLoader(name, spec.origin)
            if uses_bindings():
                linking.patch_bindings()
        elif name != CUBLAS:
            linking.patch_extension(spec.origin)
        elif not uses_bindings():
            linking.provide_cublas(spec.origin)
        return spec


def install(**settings: int) -> None:
    """`settings` replace the defaults of the card."""
    if Watcher in sys.meta_path:
        return
    if "cupy" in sys.modules:
        raise RuntimeError("cupy-on-cpu must be installed before CuPy is imported")
    DEFAULTS.update(settings)
    os.environ["CUPY_CACHE_DIR"] = str(CACHE / "nvrtc")  # these are not a real GPU's binaries
    sys.meta_path.insert(0, Watcher)
