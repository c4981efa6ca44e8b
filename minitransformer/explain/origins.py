"""Where each node came from: the user's line, the modules that were running, and the rule.

A Node knows none of that. So importing `explain` wraps its constructor, from outside the engine.
"""

import contextlib
import functools
import sys
import weakref
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ..autograd.graph import Node

LARGEST_COPY = 4096  # elements; a larger value is known only while its Tensor lives
PACKAGE = __name__.partition(".")[0]
EXAMPLE = f"{__package__}.explorer.example"  # it plays the part of a user's program

recording = ContextVar("recording", default=True)


class Origin:
    line: tuple[CodeType, int] | None = None  # the user's code, and its running instruction
    modules: tuple[tuple[weakref.ref[Any], str], ...] = ()  # with their types, outermost first
    rule: Any = None
    numbers: tuple[Any, ...] = ()  # for each input, its value if that is a single number
    value: Any = None

    def __init__(self, tensor: Any, frame: FrameType | None, package: str) -> None:
        self.tensor, self.is_parameter = weakref.ref(tensor), tensor.is_parameter
        if frame and frame.f_code.co_name == "apply":
            given = frame.f_locals
            self.rule = given["rule"]
            self.numbers = tuple([x if is_number(x) else None for x in given["arrays"]])
            if type(data := tensor.data) is np.ndarray and data.size <= LARGEST_COPY:
                self.value = data.copy()  # since a view would keep a larger array alive
        while frame:
            if frame.f_code.co_qualname == "Module.__call__" and not is_users(frame, package):
                module = frame.f_locals["self"]
                self.modules = ((weakref.ref(module), type(module).__name__), *self.modules)
            elif not self.line and is_users(frame, package):
                self.line = frame.f_code, frame.f_lasti
            frame = frame.f_back

    def __reduce__(self) -> Any:
        """A copied or pickled Node has no origin."""
        return type(None), ()


def is_number(x: Any) -> bool:
    return isinstance(x, int | float) or (type(x) is np.ndarray and not x.ndim and x.base is None)


def is_users(frame: FrameType, package: str = PACKAGE) -> bool:
    return is_users_module(frame.f_globals.get("__name__"), package)


@functools.cache
def is_users_module(name: str | None, package: str) -> bool:
    return name == EXAMPLE or str(name).partition(".")[0] not in (package, "contextlib", "numpy")


def attach(kind: Any) -> None:
    """Make each new Node of this class record its origin."""
    plain, package = kind.__init__, kind.__module__.partition(".")[0]

    @functools.wraps(plain)
    def __init__(node: Any, name: str, value: Any, *rest: Any, **options: Any) -> None:
        plain(node, name, value, *rest, **options)
        if recording.get() and hasattr(value, "is_parameter"):
            node.origin = Origin(value, sys._getframe(1), package)

    if not hasattr(plain, "__wrapped__"):
        kind.__init__ = __init__


def origin_of(node: Node) -> Origin | None:
    return getattr(node, "origin", None)


attach(Node)
with contextlib.suppress(KeyError):  # the engine in a student's course folder
    attach(sys.modules["mytransformer.autograd.graph"].Node)
