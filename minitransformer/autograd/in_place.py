"""`weight -= lr * weight.grad`.

Python reads `w -= d` as `w = w - d`, which makes a new Tensor and leaves the weight as it was.
For a leaf that is being trained, that is never what was meant.
"""

from collections.abc import Callable
from typing import Any

from .graph import paused


def in_place(combine: Callable[[Any, Any], Any], symbol: str) -> Callable[..., Any]:
    def method(x: Any, other: Any) -> Any:
        x.was_rebound = True
        is_parameter, is_leaf = type(x).is_parameter, x.node and not x.node.parents
        if x.level or not (is_parameter or is_leaf):
            return combine(x, other)
        if x.node and paused.get() < 0:
            # `total = leaf; total += other` builds a graph, and is no update.
            if is_parameter or (x.grad is not None and not getattr(other, "requires_grad", False)):
                raise RuntimeError(
                    f"to update a weight with {symbol}=, do it inside `with mt.no_grad():`; "
                    f"for a new Tensor, write x = x {symbol} y"
                )
            return combine(x, other)
        result = combine(x, other)
        if result.requires_grad:  # a frozen weight, and something that is not
            raise RuntimeError(f"{symbol}= would lose a gradient here; write x = x {symbol} y")
        if result.shape != x.shape:
            raise ValueError(
                f"{symbol}= cannot change a weight's shape, {x.shape}, to {result.shape}"
            )
        x.data[...] = result.data
        x.was_rebound = False
        x.mark_written()
        return x

    return method
