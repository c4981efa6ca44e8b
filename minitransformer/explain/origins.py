"""Running a forward pass, and recording where each node came from. A Node itself knows little."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from ..autograd.graph import Node
from ..autograd.rules import Result, Rule
from ..support.package import PACKAGE
from ..support.slots import observing
from .faults import Suspects

STUDENTS = "mytransformer"  # the engine in a course folder
EXAMPLES = (f"{__package__}.explorer.example", f"{PACKAGE}.course.demos.stages")  # as a user's


@dataclass(eq=False)
class Origin:
    """It takes the place of a node's pullback."""

    op: str
    rule: Rule
    inputs: tuple[Any, ...]
    value: Any
    pullback: Any
    frames: list[FrameType]  # the user's that were running, innermost first
    line: Any  # the innermost one's code, and its running instruction
    calls: list[tuple[FrameType, Any]]  # each module that was running, outermost first
    names: dict[FrameType, str] = field(default_factory=dict)  # each one's first for the value

    @property
    def name(self) -> str | None:
        """The outermost, since a helper's `out` says less than its caller's `hidden`."""
        return next((self.names[x] for x in reversed(self.frames) if x in self.names), None)

    def __call__(self, grad: Any) -> Any:
        return self.pullback(grad)


def origin_of(node: Node) -> Origin | None:
    return node.pullback if isinstance(node.pullback, Origin) else None


def op_of(node: Node) -> str:
    return origin.op if (origin := origin_of(node)) else node.name


def title_of(rule: Rule, options: dict[str, Any]) -> str:
    """What the user called. One rule serves `F.relu`, `F.gelu` and their kin."""
    if (str(rule.__module__).partition(".")[2], rule.__name__) != ("nn.rules", "activation"):
        return rule.__name__
    return f"{options['kind']}_dropout" if options["rate"] else str(options["kind"])


def cell_of(filename: str) -> str | None:
    """A notebook runs each cell from a file whose name means nothing to its user."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    look_up = getattr(getattr(shell, "compile", None), "format_code_name", None)
    words = look_up(filename) if look_up else None
    return " ".join(words) if words else None


class Recording:
    def __init__(self) -> None:
        # All that the user's frames have held. The key is a frame's depth, and then an id.
        self.held: dict[int, dict[int, tuple[str, Any]]] = {}
        self.suspects = Suspects()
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
        op = title_of(rule, options)
        origin = Origin(op, inspect.unwrap(rule), arrays, value, pullback, frames, line, calls)
        origin.value = self.suspects.note(origin, functools.partial(rule, **options), arrays, value)
        return origin.value, origin

    def read_names(self) -> None:
        """The last op's value has been assigned by now. A frame keeps its variables as it ends."""
        for depth, frame in enumerate(reversed(self.running)):
            self.mentioned.update(frame.f_code.co_names, frame.f_code.co_freevars)
            for name, x in frame.f_locals.items():
                origin = origin_of(x.node) if is_tensor(x) and x.node else None
                if origin is None:
                    self.held.setdefault(depth, {}).setdefault(id(x), (name, x))
                elif name != "_":
                    origin.names.setdefault(frame, name)

    def variables(self) -> list[tuple[str, Any]]:
        """The outermost come first."""
        return [x for depth in sorted(self.held) for x in self.held[depth].values()]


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
