"""The graph, and the walk backward through it. This file knows no Tensor and no op.

Each computed value has a Node, which remembers two things: the Nodes of the values it
was computed from (its *parents*), and a *pullback*, the function that turns the gradient
of the value into one gradient for each parent. That is all the chain rule needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..support.backend import Array, widen
from . import mistakes
from .mistakes import check_usable

Pullback = Callable[[Array], Sequence[Array]]

clock = itertools.count()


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
        self.line: Any = None  # where your code made it, for messages and the explorer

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
    mistakes.check_shares(node, grad, shares)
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
    """Give a gradient its parent's shape and dtype."""
    summed = grad
    if grad.shape != parent.shape:
        summed = unbroadcast(widen(grad), parent.shape) if grad.ndim >= len(parent.shape) else grad
        mistakes.check_shape(name, grad, summed, parent)
    return summed if summed.dtype == parent.dtype else summed.astype(parent.dtype)
