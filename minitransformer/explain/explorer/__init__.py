"""The explorer: a backward pass, or a model on a text, as one page for a browser."""

import sys
from collections.abc import Mapping
from typing import Any, overload

from ...autograd.tensor import Tensor
from ...runs.generator import Generator
from ...runs.translator import Translator
from ...support.errors import InputError
from . import backward, model
from .page import Page


@overload
def explore(tensor: Tensor, /, names: Mapping[str, Any] | None = None) -> Page: ...
@overload
def explore(loaded: Generator | Translator, /, text: str) -> Page: ...
def explore(subject: Any, /, names: Any = None, text: Any = None) -> Page:  # type: ignore[misc]
    """A page for a Tensor's backward pass, or for a Translator or a Generator on a text.

    Tensors and modules take their names from `names`, and otherwise from the caller's variables.
    Exploring changes no `.grad`, and `backward` can still run afterwards.
    """
    if isinstance(subject, Generator | Translator):
        if not isinstance(text := names if text is None else text, str):
            raise InputError('give the model one text to read, as in explore(loaded, "Ein Hund")')
        return Page("model", model.record(subject, text))
    if not hasattr(subject, "node"):
        wanted = "a Tensor, or a Translator or a Generator as mt.load returns"
        raise InputError(f"explore takes {wanted}, not {type(subject).__name__}")
    if text is not None or not isinstance(names, Mapping | None):
        raise InputError('a Tensor takes no text, but names, as in explore(loss, {"x": x})')
    caller = sys._getframe(1)
    variables = {**caller.f_globals, **caller.f_locals}
    return Page("backward", backward.record(subject, names or {}, variables))
