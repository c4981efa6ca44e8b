"""Running the checks of `check`, and finding the root cause of each failure."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..autograd import graph
from ..autograd.tensor import Tensor, no_grad, tensor
from ..autograd.transforms import grad
from ..autograd.trials import GradcheckError, Passed, run_trials
from ..kernels import use_kernels
from ..support import backend, streams
from ..support.modes import paused
from .cases import BUILT_ON, Case
from .locate import located, where_is
from .verdict import judge
from .walk import walks

WAYS = ("plain code", "kernels", "second order")


class Outcome(NamedTuple):
    name: str
    way: str
    error: float | None  # the largest; None if it failed
    fault: str = ""  # the name of what is wrong
    message: str = ""
    uses: frozenset[str] = frozenset()  # the ops in a promise's graph, any of which could break it


def of_the_walk() -> Iterator[Outcome]:
    for function, check in walks():
        try:
            found, right = check()
        except Exception as error:  # edited code can fail in any way
            found, right = f"{type(error).__name__}: {error}", "no error"
        name = f"walk, {function.__qualname__}"
        message = f"The walk is wrong: {function.__qualname__}, in {where_is(function)}.\n"
        message += f"{check.__doc__} It gave {found}, and not {right}."
        yield Outcome(name, WAYS[0], 0.0 if found == right else None, "walk", message)


def of_a_case(case: Case, ways: tuple[str, ...] = WAYS) -> Iterator[Outcome]:
    nearby: dict[bytes, Tensor] = {}
    runs: dict[str, Callable[[], Passed]] = {
        "plain code": lambda: first_order(case, nearby),
        "kernels": lambda: with_kernels(case, nearby),
        "second order": lambda: second_order(case),
    }
    for way in (way for way in ways if case.nests or way != "second order"):
        try:
            with use_kernels(False):
                outcome = Outcome(case.name, way, runs[way]().max_error)
        except Exception as error:  # the rest should still run
            rule = getattr(error, "rule", None)
            fault = rule.__name__ if rule else case.name.partition(",")[0]
            what = f"The kernel for {fault} is wrong" if way == "kernels" else f"{case.name} fails"
            text = str(error) if isinstance(error, GradcheckError) else repr(error)
            outcome = Outcome(case.name, way, None, fault, f"{what}: {text}", ops_of(case))
        yield outcome


def ops_of(case: Case) -> frozenset[str]:
    with suppress(Exception), np.errstate(all="ignore"):  # edited code can fail in any way
        if case.promised is not None and (root := case.f(*case.inputs).node):
            return frozenset(node.name for node in graph.newest_first(root))
    return frozenset()


def gradcheck(f: Callable[..., Any], inputs: list[Tensor]) -> Passed:
    """On a GPU each evaluation means a wait, so even a small array is tested along directions."""
    its_judge = judge if inputs[0].device == "cpu" else partial(judge, most_elements=0)
    return run_trials(f, inputs, 1, located(its_judge))


def first_order(case: Case, nearby: dict[bytes, Tensor]) -> Passed:
    """`nearby` keeps the values for the finite differences, which take most of the time."""
    if case.promised is not None:
        return as_promised(case)

    def f(*inputs: Tensor) -> Tensor:
        if paused.get() < 0 or inputs[0].device != "cpu":
            return case.f(*inputs)
        if (place := b"".join(x.numpy().tobytes() for x in inputs)) not in nearby:
            nearby[place] = tensor(case.f(*inputs).numpy())
        return nearby[place]

    return gradcheck(f, case.inputs)


def as_promised(case: Case) -> Passed:
    x = Tensor(case.inputs[0].data, requires_grad=True)
    with np.errstate(all="ignore"):
        (out := case.f(x)).backward(np.full(out.shape, 2.0))
    if not np.allclose(found := backend.to_numpy(x.grad) / 2, case.promised, equal_nan=True):
        raise GradcheckError(f"its gradient is {found.tolist()}, and must be {case.promised}")
    return Passed(x.size, 0.0)


def with_kernels(case: Case, nearby: dict[bytes, Tensor]) -> Passed:
    """A kernel's value, with a graph or none, and its gradient must be the plain code's."""
    values = []
    for on, mode in ((False, nullcontext), (True, nullcontext), (True, no_grad)):
        with use_kernels(on), mode(), streams.using(0), np.errstate(all="ignore"):
            values.append(case.f(*case.inputs).numpy())
    if not np.allclose(values[0], values[1:], rtol=1e-9, atol=1e-9, equal_nan=True):
        raise GradcheckError("its value is not the plain code's")
    with use_kernels(True):
        return first_order(case, nearby)


def second_order(case: Case) -> Passed:
    """Checks the gradient of a gradient. The sine keeps that of a linear op from being 0."""
    every: Any = tuple(range(len(case.inputs)))
    return gradcheck(grad(lambda *inputs: case.f(*inputs).sin().sum(), every), case.inputs)


def root_causes(outcomes: list[Outcome]) -> list[Outcome]:
    """The first failure of each fault. A wrong walk explains all, and plain code all but itself."""
    failures = [outcome for outcome in outcomes if outcome.error is None]
    if failures and failures[0].fault == "walk":
        return failures[:1]
    roots: dict[str, Outcome] = {}
    in_plain_code = {x.name for x in failures if x.way == WAYS[0]}
    for x in sorted(failures, key=lambda x: WAYS.index(x.way)):
        follows = x.way != WAYS[0] and x.name in in_plain_code
        follows |= x.way == WAYS[2] and bool(in_plain_code)
        if not (follows or roots.keys() & {*x.uses, *BUILT_ON.get(x.fault, ())}):
            roots.setdefault(x.fault, x)
    return list(roots.values())
