"""Derivatives as functions. `vjp` is the engine's backward pass, and the rest are made of it.

They nest. `vjp` wraps its arguments in Tensors one level above any that exists, and `apply`
removes only the top level. So inside `grad(grad(f))` a rule and its pullback receive
Tensors of the level below, and that level records their arithmetic like any other.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..support.modes import depth, temporarily
from . import graph
from .levels import Argnums, as_floats, like_inputs, new_leaf, of_one_argument, shaped_like
from .tensor import Tensor, raw
from .trees import branch_map, leaves_of, tree_map, with_leaves

Function = Callable[..., Any]


def vjp(f: Function, *xs: Any) -> tuple[Any, Function]:
    """`f(*xs)`, and its pullback: the function from a vector v to vᵀJ, one for each x."""
    level = depth.get() + 1
    leaves = branch_map(lambda x: new_leaf(x, level), xs)
    with temporarily(depth, level):
        result = tree_map(lambda y: y if isinstance(y, Tensor) else Tensor(y), f(*leaves))
    # An output of a lower level does not depend on xs.
    nodes = [y.node if y.level == level else None for y in leaves_of(result)]

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = leaves_of(tree_map(shaped_like, result, cotangent))
        root = graph.Node("outputs", np.ones(()), nodes, lambda _: seeds)  # one root for them all
        found = graph.backward(root, np.ones(()), keep_graph=True)
        grads = tree_map(
            lambda x: as_floats(found[x.node] if x.node in found else zeros_like(x)), leaves
        )
        return like_inputs(grads, xs, seeds)

    return like_inputs(tree_map(lambda y: y.data if y.level == level else y, result), xs), pullback


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """Scalar `f` and its gradient, which is the pullback of 1."""

    def both(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, pullback = vjp(*of_one_argument(f, argnums, args, kwargs))
        if getattr(value, "size", None) != 1:
            found = getattr(value, "shape", type(value).__name__)
            raise ValueError(f"grad needs a function with a scalar value, not {found}")
        return value, pullback(np.ones_like(raw(value)))[0]

    return both


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of scalar `f`, as a function.

    An array gives an array. A Tensor gives a Tensor, which can be differentiated again.
    """
    return lambda *args, **kwargs: value_and_grad(f, argnums)(*args, **kwargs)[1]


def jvp(f: Function, xs: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    """`f(*xs)`, and J·t: how it changes as xs move along the tangents.

    The pullback v ↦ Jᵀv is linear, so its own pullback, taken anywhere, is t ↦ Jt.
    """
    if not isinstance(xs, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp needs tuples, as in jvp(f, (x,), (t,))")
    value, pullback = vjp(f, *xs)
    _, push_forward = vjp(pullback, like_inputs(tree_map(zeros_like, value), xs))
    return value, push_forward(tuple(tangents))[0]


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """Every derivative: output axes first, then input axes. Row i is the pullback of eᵢ."""

    def of_f(*args: Any, **kwargs: Any) -> Any:
        partial, xs = of_one_argument(f, argnums, args, kwargs)
        value, pullback = vjp(partial, xs)
        outputs = leaves_of(value)

        def row(place: int, element: tuple[int, ...]) -> Any:
            unit = [zeros_like(y) for y in outputs]
            unit[place][element] = 1
            return pullback(with_leaves(value, unit))[0]

        def block(place: int, shape: tuple[int, ...]) -> Any:
            def join(x: Any, *rows: Any) -> Any:
                return (np.stack(rows) if rows else x[None][:0]).reshape(shape + x.shape)

            return tree_map(join, xs, *(row(place, element) for element in np.ndindex(shape)))

        return with_leaves(value, (block(i, y.shape) for i, y in enumerate(outputs)))

    return of_f


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """Every second derivative."""
    return jacobian(jacobian(f, argnums), argnums)


def zeros_like(x: Any) -> Any:
    return np.zeros_like(raw(x))
