"""Where the plain code can be exchanged for something else, which happens only on request.

By default nothing is offered and nothing observes, so each function here gives back the very
function that it was given.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from . import half
from .backend import is_half
from .modes import Mode, temporarily

Function = TypeVar("Function", bound=Callable[..., Any])

# By plain function, its kernel. `mt.use_kernels` sets this.
offered: ContextVar[Mapping[Any, Any]] = ContextVar("offered", default={})  # noqa: B039
observer: ContextVar[Any] = ContextVar("observer", default=None)  # `observing` sets this


def as_asked(rule: Function, arrays: Sequence[Any]) -> Function:
    """What `apply` runs for a rule."""
    run: Any = rule
    dtype = half.mixed.get() if rule.__name__ in half.ROUNDED else None
    if dtype or any(map(is_half, arrays)):
        run = half.in_float32(rule)
    if rule in offered.get():
        run = kernel_or(rule, run)
    if dtype:
        run = half.on_rounded_inputs(run, dtype)
    if observe := observer.get():
        run = observe(run if run is rule else functools.wraps(rule)(run))
    return cast(Function, run)


def observing(run: Callable[..., Any], variable: ContextVar[Any] = observer) -> Mode:
    """In this block, each op is `run(rule, *arrays, **options)`, around any earlier observer."""
    outer = variable.get() or (lambda rule: rule)
    return temporarily(variable, lambda x: functools.wraps(x)(functools.partial(run, outer(x))))


def kernel_or(plain: Any, otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel gives NotImplemented for an input that it does not take."""

    def either(*args: Any, **kwargs: Any) -> Any:
        kernel = offered.get().get(plain)
        result = kernel(*args, **kwargs) if kernel else NotImplemented
        return otherwise(*args, **kwargs) if result is NotImplemented else result

    return either


class Slot:
    """A function or a method that may have a kernel. A rule needs no slot: `apply` is its slot."""

    def __init__(self, plain: Any) -> None:
        self.plain: Any = plain
        self.either: Any = functools.wraps(plain)(kernel_or(plain, plain))
        functools.update_wrapper(self, plain)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.either(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return (self.either if offered.get() else self.plain).__get__(instance, owner)


def replaceable(plain: Function) -> Function:
    return cast(Function, Slot(plain))
