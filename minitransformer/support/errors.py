"""Errors that are the user's to fix. The commands print them as one line."""

import importlib
import logging
from typing import Any


class InputError(ValueError):
    """A setting, file, id or device that cannot be used. The message names the cause."""


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{module} is not installed; in a clone of minitransformer, "
            f'run: pip install ".[{extra}]"'
        ) from error


def log_note(message: str) -> None:
    """One line on standard error, unless the program has set up logging in another way."""
    logging.getLogger("minitransformer").warning(message)
