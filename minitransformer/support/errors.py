"""Errors that are the user's to fix. The commands print them as one line."""

import contextlib
import importlib
import logging
import sys
from collections.abc import Iterator
from typing import Any


class InputError(ValueError):
    """A setting, file, id or device that cannot be used. The message names the cause."""


class Diverged(InputError):
    """A loss, a gradient or a weight is no longer finite."""


@contextlib.contextmanager
def rephrased(*kinds: type[Exception], before: str = "", after: str = "") -> Iterator[None]:
    """Raise these kinds of error as an InputError, with words around their reason.

    An InputError already names its cause, so it changes only if it is itself one of `kinds`.
    """
    try:
        yield
    except kinds as error:
        if isinstance(error, InputError) and InputError not in kinds:
            raise
        reason = repr(error) if isinstance(error, KeyError) else getattr(error, "strerror", None)
        raise InputError(before + " ".join(str(reason or error).splitlines()) + after) from error


def require(module: str, extra: str) -> Any:
    """Import an optional dependency. Or say which extra installs it, or why it does not load."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            advice = f'in a clone of minitransformer, run: pip install ".[{extra}]"'
            raise InputError(f"{module} is not installed; {advice}") from error
        reason = " ".join(word for word in str(error).split() if "====" not in word)  # CuPy's frame
        raise InputError(f"{module} is installed, but cannot be imported: {reason}") from error


def log_note(message: str) -> None:
    """One line on standard error, unless the program has set up logging in another way."""
    logging.getLogger("minitransformer").warning(message)


def note(message: str) -> None:
    """One line on standard error, above any progress bar."""
    importlib.import_module("tqdm").tqdm.write(message, file=sys.stderr)
