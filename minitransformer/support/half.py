"""16-bit floats. They are stored in 16 bits, but a rule computes in float32.

The calculus knows nothing of this: slots.py wraps a rule when it meets such an input. A rule of
ours that needs other treatment has one of the three marks below.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from .backend import Array, is_float, is_half, widen

Rule = Callable[..., Any]
Marked = TypeVar("Marked", bound=Rule)

# In mixed precision, the rules that read weights round their inputs to this dtype. The weights
# themselves stay in float32, since an update is often smaller than 16 bits can show.
mixed: ContextVar[np.dtype | None] = ContextVar("mixed", default=None)

EXACT: set[Rule] = set()
STAYS_WIDE: set[Rule] = set()
READS_WEIGHTS: set[Rule] = set()


def exact(rule: Marked) -> Marked:
    """It only moves elements, or rounds once, so a float32 copy would change nothing."""
    EXACT.add(rule)
    return rule


def stays_wide(rule: Marked) -> Marked:
    """Its value is a loss, which is not rounded back to 16 bits."""
    STAYS_WIDE.add(rule)
    return rule


def reads_weights(rule: Marked) -> Marked:
    """In mixed precision, its inputs are rounded to 16 bits."""
    READS_WEIGHTS.add(rule)
    return rule


def holds_floats(x: Any) -> bool:
    return hasattr(x, "dtype") and is_float(x.dtype)


def in_float32(rule: Rule) -> Rule:
    """Run a rule on float32 copies. If all its floats had one 16-bit dtype, so does its value.

    The graph rounds the gradients, once it has summed them.
    """

    def widened(*arrays: Array, **options: Any) -> Any:
        value, pullback = rule(*map(widen, arrays), **options)
        floats = list(filter(holds_floats, arrays))
        is_narrow = len({x.dtype for x in floats}) == 1 and is_half(floats[0])
        if is_narrow and holds_floats(value) and rule not in STAYS_WIDE:
            value = value.astype(floats[0].dtype)
        return value, lambda grad: pullback(widen(grad))

    return rule if rule in EXACT else widened


def on_rounded_inputs(rule: Rule, dtype: np.dtype) -> Rule:
    def rounded(x: Any) -> Any:
        return x.astype(dtype) if holds_floats(x) and x.dtype != dtype else x

    return lambda *arrays, **options: rule(*map(rounded, arrays), **options)
