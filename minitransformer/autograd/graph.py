"""The graph, and the walk backward through it. This file knows no Tensor and no op.

Each computed value has a Node, which remembers two things: the Nodes of the values it
was computed from (its *parents*), and a *pullback*, the function that turns the gradient
of the value into one gradient for each parent. That is all the chain rule needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from ..support.backend import Array, is_float, widen

Pullback = Callable[[Array], Sequence[Array]]

clock = itertools.count()

# Context variables belong to one thread, so several threads can differentiate at once.
depth = ContextVar("depth", default=0)  # how many calls of `mt.grad` we are inside
paused = ContextVar("paused", default=-1)  # levels up to this one are not recorded
inspector: ContextVar[Any] = ContextVar("inspector", default=None)  # for explain.find_nan


class Node:
    """One value in the graph. A leaf, such as a weight, has no parents."""

    def __init__(
        self,
        name: str,
        value: Array,
        parents: Sequence[Node | None] = (),
        pullback: Pullback | None = None,
    ) -> None:
        self.name = name
        self.shape, self.dtype = value.shape, value.dtype  # the value itself is not kept
        self.parents = parents  # None stands for an input that needs no gradient
        self.pullback = pullback
        self.number = next(clock)  # so a Node is always newer than its parents
        self.written = -1  # when an optimizer or a loader last overwrote the value
        self.keeps_grad = not parents
        self.grad: Array | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy is a new Node. Its number must come from the clock of this process."""
        vars(self).update(state, number=next(clock), written=-1)


def backward(root: Node, grad: Array, keep_graph: bool = False) -> dict[Node, Array]:
    """Carry `grad` from `root` back through the graph. Returns the gradients to be kept."""
    nodes = newest_first(root)
    for node in nodes:
        check_usable(node)

    arrived = {root: grad}
    kept = {}
    for node in nodes:
        # Everything that used this node is newer and has run, so its gradient is whole.
        grad = arrived.pop(node)
        grad = grad if grad.dtype == node.dtype else grad.astype(node.dtype)
        if node.keeps_grad:
            kept[node] = grad
        for parent, share in pull(node, grad):
            # A value that was used twice gets the sum of both gradients.
            arrived[parent] = widen(arrived[parent]) + share if parent in arrived else share
        if not keep_graph:
            node.pullback = None  # frees the arrays that the pullback held
    return kept


def newest_first(root: Node, since: int = -1) -> list[Node]:
    """Every node that `root` depends on and that is newer than `since`, in backward order."""
    seen, stack = {root}, [root]
    while stack:
        for parent in stack.pop().parents:
            if parent and parent.number > since and parent not in seen:
                seen.add(parent)
                stack.append(parent)
    return sorted(seen, key=lambda node: node.number, reverse=True)


def pull(node: Node, grad: Array) -> list[tuple[Node, Array]]:
    """Run a node's pullback and pair each parent with its share of the gradient."""
    if node.pullback is None:
        if node.parents:  # another thread has just freed it
            check_usable(node)
        return []
    shares = node.pullback(grad)
    if not isinstance(shares, tuple | list) or len(shares) != len(node.parents):
        raise TypeError(
            f"the pullback of {node.name} must return a tuple of {len(node.parents)} "
            "gradient(s), one for each input"
        )
    if inspect := inspector.get():
        inspect(node, grad, shares)
    pairs = zip(node.parents, shares, strict=True)
    return [(parent, for_parent(share, parent, node.name)) for parent, share in pairs if parent]


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient down to the shape that its value had before it was broadcast.

    Broadcasting copies a value, and the gradients of copies add. So sum over each axis
    that broadcasting put in front, or stretched from length 1.
    """
    if grad.ndim > len(shape):
        grad = grad.sum(axis=tuple(range(grad.ndim - len(shape))))
    stretched = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return grad.sum(axis=stretched, keepdims=True) if stretched else grad


def for_parent(grad: Array, parent: Node, name: str) -> Array:
    """Give a gradient its parent's shape and dtype, or say which pullback is at fault."""
    if not hasattr(grad, "dtype") or not is_float(grad.dtype):
        found = getattr(grad, "dtype", type(grad).__name__)
        raise TypeError(f"the pullback of {name} must return arrays of floats, not {found}")
    shape = grad.shape
    if shape != parent.shape and grad.ndim >= len(parent.shape):
        grad = unbroadcast(widen(grad), parent.shape)
    if grad.shape != parent.shape:
        raise ValueError(
            f"the pullback of {name} returned a gradient of shape {shape} "
            f"for an input of shape {parent.shape}"
        )
    return grad if grad.dtype == parent.dtype else grad.astype(parent.dtype)


def check_usable(node: Node) -> None:
    """Refuse a graph that would give no gradient, or a wrong one."""
    if node.parents and node.pullback is None:
        raise RuntimeError(
            f"backward already ran through this graph (at {node.name}) and freed it; "
            "run the forward pass again"
        )
    if [parent for parent in node.parents if parent and parent.written > node.number]:
        raise RuntimeError(
            f"a parameter of {node.name} was changed after the forward pass, by an optimizer "
            "step or by loading weights; run the forward pass again"
        )
