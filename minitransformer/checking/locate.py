"""Where a composed function's gradient goes wrong: each op is checked on the inputs that it got."""

import functools
import inspect
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd import graph
from ..autograd.gradcheck import upstream_for
from ..autograd.rules import Rule
from ..autograd.tensor import Tensor, apply, raw
from ..autograd.trials import ANOTHER_ENGINE, GradcheckError, Judge, Passed, Trial, run_trials
from ..support import backend
from ..support.modes import paused
from ..support.package import PACKAGE
from ..support.slots import observing
from .progress import Progress

MOST_ELEMENTS = 200  # of one op; a model has too many ops to test larger ones element by element
NO_OP = (
    "Each op is right on the inputs that it got, so the gradient is lost between two of them: "
    "look for detach(), .numpy(), .data, .item() or no_grad"
)


@dataclass
class Call:
    """It takes the place of a node's pullback."""

    pullback: Any
    rule: Rule
    arrays: list[Any]
    options: dict[str, Any]
    line: str  # of the program, in words
    counts: Any = True  # for each output, whether a gradient arrives

    def __call__(self, grad: Any) -> Any:
        self.counts = grad != 0
        return self.pullback(grad)

    def where_it_counts(self, *arrays: Any) -> Any:
        """The rule, less the outputs that f ignores. Padding's embedding has no gradient there."""
        value, pullback = self.rule(*arrays, **self.options)
        return np.where(self.counts, value, 0), lambda grad: pullback(grad * self.counts)


def record(rule: Rule, /, *arrays: Any, **options: Any) -> Any:
    copies = [x.copy() if backend.is_array(x) else x for x in arrays]  # it may change them
    value, pullback = rule(*arrays, **options)
    return value, Call(pullback, inspect.unwrap(rule), copies, options, calling_line())


def where_is(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return "a file that is not known"
    is_near = code.co_filename.startswith(os.getcwd() + os.sep)
    path = os.path.relpath(code.co_filename) if is_near else code.co_filename
    return f"{path}, line {code.co_firstlineno}"


def first_fault(trial: Trial, judge: Any) -> tuple[Call, GradcheckError] | None:
    """The first op that fails by itself, in the order of the forward pass."""
    for x, data in trial.before.items():
        x.data = backend.on_device_of(x, data.copy())
    with observing(record):
        root = (out := trial.f()).node
    if root:
        graph.backward(root, backend.on_device_of(out, upstream_for(out.shape)), keep_graph=True)
    nodes = graph.newest_first(root)[::-1] if root else []
    quickly = functools.partial(judge, most_elements=MOST_ELEMENTS)
    with Progress(len(nodes), "op") as progress:
        for node in nodes:
            if isinstance(call := node.pullback, Call):
                try:
                    run_trials(*alone(call, node), 1, quickly)
                except GradcheckError as error:
                    if not error.undecided:
                        return call, error
            progress.update()
    return None


def alone(call: Call, node: graph.Node) -> tuple[Callable[..., Tensor], list[Tensor]]:
    """The op as a function of its inputs. Only those that needed a gradient are checked."""
    places = [i for i, x in enumerate(call.arrays) if hasattr(x, "dtype")]

    def f(*tensors: Tensor) -> Tensor:
        given = dict(enumerate(call.arrays)) | dict(zip(places, tensors, strict=True))
        return apply(call.where_it_counts, *given.values())

    return f, [Tensor(raw(call.arrays[i]), bool(node.parents[i])) for i in places]


def located(judge: Judge) -> Judge:
    """A judge whose error names the op at fault."""

    def judge_and_locate(trial: Trial) -> Passed:
        try:
            return judge(trial)
        except GradcheckError as error:
            if not (found := first_fault(trial, judge)):
                error.place = NO_OP if error.cause and not error.undecided else ""
                raise
            call, its_error = found
            if error.undecided:  # noise or a kink hid the fault, but the op alone shows it
                error = GradcheckError(f"in {call.rule.__name__} alone, {its_error.facts}")
            error.rule, error.cause = call.rule, its_error.cause or its_error.facts
            place = where_is(call.rule) + call.line
            error.place = f"The op at fault is {call.rule.__name__}, in {place}"
            raise error from None

    return judge_and_locate


def calling_line() -> str:
    """The innermost line of the checked function that is not ours, if it has one."""
    for frame, number in traceback.walk_stack(None):
        if frame.f_code is first_fault.__code__:
            break
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (PACKAGE, "numpy"):
            return f", as called from {os.path.basename(frame.f_code.co_filename)}, line {number}"
    return ""


def check_engine(f: Callable[..., Any]) -> None:
    """A torch Function's forward would run on our Tensors, and pass whatever its backward does."""
    owner = getattr(f, "__self__", f)
    kinds = (owner if isinstance(owner, type) else type(owner)).__mro__
    if any(kind.__module__.startswith(("torch.", "jax.")) for kind in kinds):
        raise TypeError(ANOTHER_ENGINE)


def refusing_other_engines(rule: Rule) -> Rule:
    """An observer, for where f only calls such a Function."""
    if paused.get() < 0:
        for frame, _ in traceback.walk_stack(None):
            if frame.f_code is run_trials.__code__:
                break
            if frame.f_globals.get("__name__", "").startswith(("torch.autograd", "jax.")):
                raise TypeError(ANOTHER_ENGINE)
    return rule
