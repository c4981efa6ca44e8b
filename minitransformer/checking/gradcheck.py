"""`mt.gradcheck`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..autograd.gradcheck import ATOL, RTOL, compare
from ..autograd.trials import GradcheckError, Passed, Trial, run_trials
from ..support.modes import temporarily
from ..support.slots import observer
from . import locate, verdict
from .hand_written import HandWritten


def gradcheck(
    f: Callable[..., Any],
    inputs: Sequence[Any],
    order: int = 1,
    *,
    backward: Callable[..., Any] | None = None,
    cache: bool = False,
    argnums: int | Sequence[int] | None = None,
    every_element: bool = False,
    eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Passed:
    """Compare the gradient of `f(*inputs)` with finite differences, in float64.

    It checks the inputs in `argnums`, or those that require a gradient, or all that hold floats.
    They may be a model's parameters: they are lent to the check and come back unchanged.
    If `f` is a module, or a method of one, its trained parameters are checked too.
    With `order=2`, the gradient's own gradient is checked too.

    With `backward`, `f` works on plain arrays, and `backward(grad, *inputs)` gives their gradients.
    With `cache` too, `f` returns `(out, cache)`, and the call is `backward(grad, cache)`.

    Large inputs are checked along random directions, unless you ask for `every_element`.
    With `eps`, that is the only step that is tried, and on every element.
    """
    if eps == 0 or not all(0 <= (x or 0) < np.inf for x in (eps, rtol, atol)):
        raise ValueError("gradcheck needs a positive eps, and finite tolerances of at least 0")

    if cache and not backward:
        raise ValueError("cache=True is for a forward and a backward of your own; give backward=")

    def judge(trial: Trial, most_elements: float = verdict.MOST_ELEMENTS) -> Passed:
        if eps is None:
            return verdict.judge(trial, rtol, atol, np.inf if every_element else most_elements)
        given = RTOL if rtol is None else rtol, ATOL if atol is None else atol
        return at_one_step(trial, eps, *given)

    if backward:
        if order != 1:
            raise ValueError("with backward=, gradcheck's order must be 1")
        return judge(HandWritten(f, backward, inputs, cache, argnums))
    locate.check_engine(f)
    with temporarily(observer, observer.get() or locate.refusing_other_engines):
        return run_trials(f, inputs, order, locate.located(judge), argnums)


@np.errstate(all="ignore")
def at_one_step(trial: Trial, eps: float, rtol: float, atol: float) -> Passed:
    """The simple checker's verdict, with the cause that ours finds, if it finds one."""
    try:
        return compare(trial, eps, rtol, atol)
    except GradcheckError as error:
        try:
            verdict.judge(trial)
        except GradcheckError as ours:
            error.cause = "" if ours.undecided else ours.cause or ours.facts
        raise error from None
