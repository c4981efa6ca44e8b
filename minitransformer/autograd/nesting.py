"""Gradients of gradients, by nesting.

`grad(f)` wraps its argument in a Tensor one level above any that exists, and `apply`
removes only the top level. So inside `grad(grad(f))` a rule and its pullback receive
Tensors of the level below, and that level records their arithmetic like any other.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..support import backend
from ..support.modes import temporarily
from . import graph
from .tensor import Tensor, depth, raw


def grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of scalar `f` with respect to its first argument, as a function.

    An array gives an array. A Tensor gives a Tensor, which can be differentiated again.
    """

    def gradient(x: Any, *args: Any, **kwargs: Any) -> Any:
        level = depth.get() + 1
        leaf = Tensor(x, level=level)
        if not backend.is_float(leaf.dtype):
            leaf = Tensor(leaf.data.astype(np.float64), level=level)
        leaf.node = node = graph.Node("leaf", leaf)

        with temporarily(depth, level):
            out = f(leaf, *args, **kwargs)
            out = out if isinstance(out, Tensor) else Tensor(out)
            if out.size != 1:
                raise ValueError(f"grad needs a function with a scalar value, not {out.shape}")
            found = {}
            if out.node and out.level == level:  # otherwise, f ignored x
                found = graph.backward(out.node, np.ones_like(raw(out)))

        result = found[node] if node in found else np.zeros_like(raw(leaf))
        if isinstance(x, Tensor) or level > 1:
            return result if isinstance(result, Tensor) else Tensor(result)
        return Tensor(raw(result).copy()).data

    return gradient
