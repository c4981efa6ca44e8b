"""Where the plain code can be exchanged for something else, which happens only on request.

By default nothing is offered and nothing observes, so each function here gives back the very
function that it was given.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from . import half
from .backend import device_of, is_half
from .modes import Mode, temporarily

Function = TypeVar("Function", bound=Callable[..., Any])

# By plain function, its kernel. `mt.use_kernels` sets this.
offered: ContextVar[Mapping[Any, Any]] = ContextVar("offered", default={})  # noqa: B039
observer: ContextVar[Any] = ContextVar("observer", default=None)  # `observing` sets this
# `explain.find_nan` sets this, to watch a graph that was made before its block.
inspector: ContextVar[Any] = ContextVar("inspector", default=None)


def run(rule: Callable[..., Any], arrays: Sequence[Any], options: dict[str, Any]) -> Any:
    """The one hook on the way to a rule, for kernels, 16 bits and observers."""
    is_plain = not (offered.get() or observer.get() or half.mixed.get())
    for x in arrays:
        if hasattr(x, "dtype") and x.dtype.itemsize == 2:
            is_plain = False
    try:
        return (rule if is_plain else as_asked(rule, arrays))(*arrays, **options)
    except Exception as error:
        shapes = (f"{x.shape} on {device_of(x)}" for x in arrays if hasattr(x, "shape"))
        error.add_note(f"in {rule.__name__} of {' and '.join(shapes)}")
        raise


def as_asked(rule: Callable[..., Any], arrays: Sequence[Any]) -> Callable[..., Any]:
    wrapped = rule
    dtype = half.mixed.get() if rule in half.READS_WEIGHTS else None
    if dtype or any(map(is_half, arrays)):
        wrapped = half.in_float32(rule)
    if rule in offered.get():
        wrapped = kernel_or(rule, wrapped)
    if dtype:
        wrapped = half.on_rounded_inputs(wrapped, dtype)
    if observe := observer.get():
        wrapped = observe(wrapped if wrapped is rule else functools.wraps(rule)(wrapped))
    return wrapped


def before_backward(root: Any) -> None:
    if inspect := inspector.get():
        inspect(root)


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
