"""16-bit floats. They are stored in 16 bits, but every rule computes in float32.

The calculus knows nothing of this: `apply` wraps a rule here when it meets such an input.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from .backend import Array, is_float, is_half, widen

Rule = Callable[..., Any]

# These only move elements, or round once, so a float32 copy would change nothing.
EXACT = {"reshape", "transpose", "broadcast_to", "getitem", "concatenate", "split", "part"}
EXACT |= {"astype", "transfer", "embedding", "add", "subtract", "multiply", "negative"}
STAYS_WIDE = {"label_smoothed_kl"}

# In mixed precision, the rules that read weights round their inputs to this dtype. The weights
# themselves stay in float32, since an update is often smaller than 16 bits can show.
mixed: ContextVar[np.dtype | None] = ContextVar("mixed", default=None)
ROUNDED = {"linear", "matmul", "embedding", "layer_norm", "rms_norm"}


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
        if is_narrow and holds_floats(value) and rule.__name__ not in STAYS_WIDE:
            value = value.astype(floats[0].dtype)
        return value, lambda grad: pullback(widen(grad))

    return rule if rule.__name__ in EXACT else widened


def on_rounded_inputs(rule: Rule, dtype: np.dtype) -> Rule:
    def rounded(x: Any) -> Any:
        return x.astype(dtype) if holds_floats(x) and x.dtype != dtype else x

    return lambda *arrays, **options: rule(*map(rounded, arrays), **options)
