"""Telling our own code from a program's. Only ours gets a shortcut that it has not asked for."""

from typing import Any

PACKAGE = __name__.partition(".")[0]


def is_ours(function: Any) -> bool:
    """By where it was defined, which `functools.wraps` does not copy."""
    return getattr(function, "__globals__", {}).get("__name__", "").startswith(f"{PACKAGE}.")
