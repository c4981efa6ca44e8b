"""16-bit inputs to a rule: store in 16 bits, but compute in float32."""

import functools
from typing import Any, cast

from .backend import Array, is_half, widen
from .slots import Function


def in_float32(rule: Function) -> Function:
    """Run a rule on float32 copies of 16-bit inputs, and round its value back.

    The graph rounds the gradients, once it has summed them.
    """

    @functools.wraps(rule)
    def widened(*arrays: Array, **options: Any) -> Any:
        if not is_half(arrays[0]):
            return rule(*arrays, **options)
        value, pullback = rule(*map(widen, arrays), **options)
        return value.astype(arrays[0].dtype), lambda grad: pullback(widen(grad))

    return cast(Function, widened)
