"""Running a forward pass, and recording where each node came from. A Node itself knows little."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ..autograd.graph import Node
from ..autograd.rules import Result, Rule
from ..support.package import PACKAGE
from ..support.slots import observing

STUDENTS = "mytransformer"  # the engine in a course folder
EXAMPLES = (f"{__package__}.explorer.example", f"{PACKAGE}.course.demos.stages")  # as a user's


@dataclass(eq=False)
class Origin:
    """It takes the place of a node's pullback."""

    pullback: Any
    rule: Rule
    inputs: tuple[Any, ...]
    value: Any
    frames: list[FrameType]  # the user's that were running, innermost first
    line: Any  # the innermost one's code, and its running instruction
    calls: list[tuple[FrameType, Any]]  # each module that was running, outermost first
    name: str | None = None  # of the first variable to hold the value

    def __call__(self, grad: Any) -> Any:
        return self.pullback(grad)


def origin_of(node: Node) -> Origin | None:
    return node.pullback if isinstance(node.pullback, Origin) else None


class Recording:
    def __init__(self) -> None:
        self.variables: dict[int, tuple[str, Any]] = {}  # all that the user's frames have held
        self.mentioned: set[str] = set()  # the names that their code reads from outside
        self.running: list[FrameType] = []

    def run(self, f: Callable[[], Any]) -> Any:
        self.bottom = inspect.currentframe()
        with contextlib.ExitStack() as stack:
            for observer in observers():
                stack.enter_context(observing(self.record, observer))
            result = f()
        self.read_names()
        return result

    def record(self, rule: Rule, /, *arrays: Any, **options: Any) -> Result:
        self.read_names()
        frames, calls, frame = [], list[tuple[FrameType, Any]](), sys._getframe(1)
        while frame.f_back and frame is not self.bottom:
            if is_users(frame):
                frames.append(frame)
            elif frame.f_code.co_qualname == "Module.__call__":
                calls.insert(0, (frame, frame.f_locals["self"]))
            frame = frame.f_back
        value, pullback = rule(*arrays, **options)
        self.running, line = frames, (frames[0].f_code, frames[0].f_lasti) if frames else None
        return value, Origin(pullback, inspect.unwrap(rule), arrays, value, frames, line, calls)

    def read_names(self) -> None:
        """The last op's value has been assigned by now. A frame keeps its variables as it ends."""
        for frame in self.running:
            self.mentioned.update(frame.f_code.co_names, frame.f_code.co_freevars)
            for name, x in frame.f_locals.items():
                origin = origin_of(x.node) if is_tensor(x) and x.node else None
                if origin is None:
                    self.variables.setdefault(id(x), (name, x))
                elif origin.name is None and frame in origin.frames:
                    origin.name = name


def observers() -> list[Any]:
    """Each engine's one hook. In the earlier course folders, it is in tensor.py."""
    homes = [f"{PACKAGE}.support.slots", f"{STUDENTS}.support.slots", f"{STUDENTS}.autograd.tensor"]
    return [x for home in homes if (x := getattr(sys.modules.get(home), "observer", None))]


def is_a(x: Any, name: str) -> bool:
    """Whether it is of this class, in our engine or in a student's."""
    homes = (f"{PACKAGE}.", f"{STUDENTS}.")
    return any(k.__name__ == name and k.__module__.startswith(homes) for k in type(x).__mro__)


def is_tensor(x: Any) -> bool:
    return is_a(x, "Tensor")


def is_users(frame: FrameType) -> bool:
    name = str(frame.f_globals.get("__name__"))
    is_library = name.partition(".")[0] in (PACKAGE, STUDENTS, "contextlib", "numpy")
    return name in EXAMPLES or not is_library
