"""The way into a transform and out of it: arrays, numbers and Tensors, at the right level."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..support import backend
from ..support.modes import depth, paused
from . import graph
from .tensor import Tensor, raw
from .trees import leaves_of, tree_map

Argnums = int | tuple[int, ...]


def as_floats(x: Any) -> Any:
    """A Tensor or an array. Python's numbers, and integers, become float64."""
    x = x if isinstance(x, Tensor) else Tensor(x).data
    return x if backend.is_float(x.dtype) else x.astype(np.float64)


def new_leaf(x: Any, level: int) -> Tensor:
    leaf = Tensor(as_floats(x), level=level)
    leaf.node = graph.Node("leaf", leaf)
    return leaf


def shaped_like(x: Any, given: Any) -> Any:
    """A tangent or a cotangent for x, with its dtype and on its device."""
    given = as_floats(given)
    if given.shape != x.shape:
        raise ValueError(f"a tangent or cotangent must have shape {x.shape}, not {given.shape}")
    given = given if given.dtype == x.dtype else given.astype(x.dtype)
    return given if isinstance(given, Tensor) else backend.on_device_of(x, given)


def like_inputs(result: Any, *inputs: Any) -> Any:
    """New arrays, unless a gradient may have to pass through the result.

    It may if a Tensor came in, a transform encloses this one, or the result depends on parameters.
    """
    is_trained = paused.get() < 0 and any(getattr(x, "node", None) for x in leaves_of(result))
    if depth.get() or is_trained or any(isinstance(x, Tensor) for x in leaves_of(inputs)):
        return tree_map(lambda x: x if isinstance(x, Tensor) else Tensor(x), result)
    return tree_map(lambda x: Tensor(raw(x).copy()).data, result)


def of_one_argument(
    f: Callable[..., Any], argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[[Any], Any], Any]:
    """`f` with all but the chosen arguments fixed, and those arguments, as one."""
    places = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= i < len(args) for i in places):
        raise TypeError(
            f"argnums is {argnums}, but f was given {len(args)} argument(s) by position"
        )
    if len({i % len(args) for i in places}) < len(places):
        raise TypeError(f"argnums names an argument twice: {argnums}")
    chosen = tuple(tree_map(as_floats, args[i]) for i in places)

    def partial(x: Any) -> Any:
        given = list(args)
        for i, value in zip(places, [x] if isinstance(argnums, int) else x, strict=True):
            given[i] = value
        return f(*given, **kwargs)

    return partial, chosen[0] if isinstance(argnums, int) else chosen
