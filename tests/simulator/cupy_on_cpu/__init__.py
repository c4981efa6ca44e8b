"""Puts a CPU under the real CuPy. README.md, one folder up, says what that can show."""

from .compiler import why_not
from .device import configured, counts, settings
from .hooks import install

__all__ = ["configured", "counts", "install", "settings", "why_not"]
