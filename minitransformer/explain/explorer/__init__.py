"""The explorer: a backward pass, or a model on a text, as one page for a browser."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, overload

from ...autograd.tensor import Tensor
from ...inference.generator import Generator
from ...inference.translator import Translator
from ...models.language import LanguageModel
from ...models.transformer import Transformer
from ...support import backend
from ...support.errors import InputError
from ..origins import Recording, is_a, is_tensor
from ..reading import model_and_reading
from . import backward, model
from .names import Names
from .page import Page


@overload
def explore(
    forward: Callable[[], Any] | Tensor, /, names: Mapping[str, Any] | None = None
) -> Page: ...
@overload
def explore(loaded: Generator | Translator, /, text: str) -> Page: ...
@overload
def explore(model: LanguageModel | Transformer, /, ids: Any, labels: Any = None) -> Page: ...
def explore(  # type: ignore[misc]
    subject: Any, /, names: Any = None, labels: Any = None, *, text: Any = None, ids: Any = None
) -> Page:
    """A page for a backward pass, or for a model on a text.

    For a backward pass, give a function that returns the loss. The loss itself will do, but then
    less is known. Tensors and modules take their names from `names`, or else from your variables.
    Exploring changes no `.grad`.

    A Translator or a Generator takes a text. A model takes ids, which `labels` turns into text.
    """
    if isinstance(subject, Generator | Translator | LanguageModel | Transformer):
        given = next((x for x in (text, ids) if x is not None), names)
        name = subject.name if isinstance(subject, Generator | Translator) else ""
        return Page("model", model.record(*model_and_reading(subject, given, labels), name))
    if is_a(subject, "Module") or not (is_tensor(subject) or callable(subject)):
        wanted = "a function that returns a loss, a Tensor, a LanguageModel or a Transformer"
        raise InputError(f"explore takes {wanted}, not {type(subject).__name__}")
    if text is not None or not isinstance(names, Mapping | None):
        raise InputError('a backward pass takes no text, but names, as in explore(f, {"x": x})')
    caller = sys._getframe(1)
    variables = {**caller.f_locals, **caller.f_globals, **caller.f_locals}  # locals come first
    return backward_page(subject, {str(k): x for k, x in (names or {}).items()}, variables)


def backward_page(subject: Any, names: dict[str, Any], variables: dict[str, Any]) -> Page:
    for name, x in names.items():
        if not (is_tensor(x) or is_a(x, "Module")):
            raise InputError(f"names[{name!r}] must be a Tensor or a Module, not {x!r:.40}")
    recording = Recording()
    loss = subject if is_tensor(subject) else recording.run(subject)
    if not is_tensor(loss):
        raise not_a_loss(loss)
    known = sorted(variables.items(), key=lambda x: x[0] not in recording.mentioned)
    known += recording.variables()
    return Page("backward", backward.record(loss, Names(names, known), recording.suspects))


def not_a_loss(result: Any) -> InputError:
    came, advice = f"an object of type {type(result).__name__}", "return the loss itself"
    if result is None:
        came, advice = "None", "end it with `return loss`"
    elif isinstance(result, tuple | list):
        came = f"a {type(result).__name__} of ({', '.join(type(x).__name__ for x in result[:5])})"
        advice = "pick the loss out, as in explore(lambda: f()[0])"
    elif isinstance(result, dict):
        came, advice = "a dict", 'pick the loss out, as in explore(lambda: f()["loss"])'
    elif backend.is_numeric(result):
        came = f"a plain {type(result).__name__}"
        advice = "return the loss without .item(), .numpy() or .data"
    return InputError(f"the function must return one Tensor, but it returned {came}; {advice}")
