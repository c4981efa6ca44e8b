"""The graph, and the walk backward through it. This file knows no Tensor and no op.

Each computed value has a Node, which remembers two things: the Nodes of the values it
was computed from (its *parents*), and a *pullback*, the function that turns the gradient
of the value into one gradient for each parent. That is all the chain rule needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ..support.backend import Array, is_float, widen
from . import mistakes

Pullback = Callable[[Array], Sequence[Array]]

clock = itertools.count()


class Node:
    """One value in the graph. A leaf, such as a weight, has no parents."""

    written = -1  # when an optimizer or a loader last overwrote the value
    grad: Array | None = None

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
        self.keeps_grad = not parents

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
        if grad.dtype != node.dtype:  # 16-bit shares were summed in float32
            grad = grad.astype(node.dtype)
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
        check_usable(node)  # it is a leaf, unless another thread has just freed it
        return []
    shares = node.pullback(grad)
    if not isinstance(shares, (tuple, list)) or len(shares) != len(node.parents):
        raise mistakes.wrong_count(node)
    pairs = []
    for i, parent in enumerate(node.parents):
        if parent:
            pairs.append((parent, for_parent(shares[i], parent, node.name)))
    return pairs


def unbroadcast(grad: Array, shape: tuple[int, ...]) -> Array:
    """Sum a gradient down to the shape that its value had before it was broadcast.

    Broadcasting copies a value, and the gradients of copies add. So sum over each axis
    that broadcasting put in front, or stretched from length 1.
    """
    if grad.ndim > len(shape):
        grad = grad.sum(axis=tuple(range(grad.ndim - len(shape))))
    stretched = tuple(axis for axis, size in enumerate(shape) if size == 1)
    return grad.sum(axis=stretched, keepdims=True) if stretched else grad


def for_parent(share: Array, parent: Node, name: str) -> Array:
    """Give a gradient its parent's shape and dtype."""
    dtype = getattr(share, "dtype", None)
    if dtype is parent.dtype and share.shape == parent.shape:
        return share
    if dtype is None or not is_float(dtype):
        raise mistakes.not_floats(name, share)
    summed = share
    if share.shape != parent.shape and share.ndim >= len(parent.shape):
        summed = unbroadcast(widen(share), parent.shape)
    if summed.shape != parent.shape:
        raise mistakes.wrong_shape(name, share, parent)
    return summed if summed.dtype == parent.dtype else summed.astype(parent.dtype)


def check_usable(node: Node) -> None:
    """Refuse a graph that would give no gradient, or a wrong one."""
    if node.parents and node.pullback is None:
        raise mistakes.already_freed(node)
    for parent in node.parents:
        if parent and parent.written > node.number:
            raise mistakes.changed_since(node)
