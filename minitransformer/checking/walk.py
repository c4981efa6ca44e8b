"""Checks of the backward walk alone, on graphs whose gradients are known. No rule takes part."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..autograd import graph
from ..autograd.graph import Node
from ..autograd.tensor import Tensor

ONES = np.ones(2)


def node(*parents: Node | None, times: float = 1.0) -> Node:
    """The sum of its parents, times a number."""
    return Node("walk", ONES, parents, lambda grad: [grad * times] * len(parents))


def leaf() -> Node:
    return Node("leaf", ONES)


def order() -> tuple[Any, Any]:
    """Each node must come before its parents, and only once."""
    a = leaf()
    b = node(a, None)
    c = node(b)
    nodes = [node(a, c, b), c, b, a]
    return [nodes.index(x) for x in graph.newest_first(nodes[0])], [0, 1, 2, 3]


def broadcasts() -> tuple[Any, Any]:
    """The gradients of a value's copies must add up."""
    grad, shapes = np.arange(8.0).reshape(2, 2, 2), [(2,), (2, 1), (1, 2, 1), (2, 2, 2), ()]
    found = [graph.unbroadcast(grad, shape).tolist() for shape in shapes]
    return found, [[12, 16], [[10], [18]], [[[10], [18]]], grad.tolist(), 28]


def shares() -> tuple[Any, Any]:
    """Each parent must get its own share, in its own shape and dtype."""
    a, b = Node("leaf", np.ones(1, np.float32)), leaf()
    user = Node("walk", ONES, [a, None, b], lambda grad: (grad, None, 3 * grad))
    found = [(x is b, share.tolist(), share.dtype.name) for x, share in graph.pull(user, ONES)]
    return found, [(False, [2], "float32"), (True, [3, 3], "float64")]


def sums() -> tuple[Any, Any]:
    """A value that is used several times must get the sum of those gradients."""
    a = Node("leaf", ONES.astype(np.float16))  # which is summed in float32, and rounded again
    b = node(a, a, times=2)
    found = graph.backward(node(node(b, times=3), b, a), np.array([1.0, 5]))
    facts = [(x is a, grad.tolist(), grad.dtype.name) for x, grad in found.items()]
    return facts, [(True, [17, 85], "float16")]


def accumulation() -> tuple[Any, Any]:
    """`backward` must start from 1, or from what it is given, and add to `.grad`."""
    x = Tensor(np.ones(1), requires_grad=True)
    x.backward()
    x.backward(np.array([2.0]))
    return np.array(x.grad).tolist(), [3]


def walks() -> Iterator[tuple[Any, Callable[[], tuple[Any, Any]]]]:
    """Each function, and a check that gives what it found and what is right. Later ones use it."""
    yield graph.newest_first, order
    yield graph.unbroadcast, broadcasts
    yield graph.pull, shares
    yield graph.backward, sums
    yield Tensor.backward, accumulation
