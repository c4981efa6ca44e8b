"""Watching a backward pass, node by node."""

import sys
from collections import Counter
from typing import Any, NamedTuple, cast

import numpy as np

from ..autograd.graph import Node, Pullback
from ..autograd.tensor import Tensor, raw
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError
from .table import Table


class Visit(NamedTuple):
    size: float  # of the whole gradient
    arrivals: list[tuple[Node, float]]  # who sent each share of it, and the share's size


def size_of(grad: Array) -> float:
    """A single number's value, or an array's norm."""
    values = backend.to_numpy(raw(grad)).astype(np.float64)
    return float(values) if values.ndim == 0 else float(np.linalg.norm(values))


def root_of(tensor: Tensor) -> Node:
    if not hasattr(node := getattr(tensor, "node", None), "pullback"):
        raise InputError("this has no graph: it must be a Tensor made with requires_grad=True")
    return cast(Node, node)


def engine_of(node: Node) -> Any:
    """The graph.py that made it: ours, or the one in a student's course folder."""
    return sys.modules[type(node).__module__]


def rehearse(tensor: Tensor) -> dict[Node, Visit]:
    """Run the engine's own backward pass, but keep the graph and leave every `.grad` alone."""
    graph = engine_of(root := root_of(tensor))
    nodes = graph.newest_first(root)
    pullbacks = {node: node.pullback for node in nodes if node.pullback}
    sizes: dict[Node, float] = {}
    arrivals: dict[Node, list[tuple[Node, float]]] = {node: [] for node in nodes}

    def watched(node: Node) -> Pullback:
        def pullback(grad: Array) -> list[Array]:
            sizes[node], node.pullback = size_of(grad), pullbacks[node]
            pairs = graph.pull(node, grad)
            for parent, share in pairs:
                arrivals[parent].append((node, size_of(share)))
            shares = (share for _, share in pairs)
            return [next(shares) if parent else None for parent in node.parents]

        return pullback

    try:
        for node in pullbacks:
            node.pullback = watched(node)
        leaves = graph.backward(nodes[0], np.ones_like(tensor.data))
    finally:
        for node, pullback in pullbacks.items():
            node.pullback = pullback
    sizes |= {node: size_of(grad) for node, grad in leaves.items()}
    return {node: Visit(sizes[node], arrivals[node]) for node in nodes}


def labels_for(nodes: list[Node], names: dict[str, Tensor] | None) -> dict[Node, str]:
    """The names given, and for the rest the op with a count in forward order: add, add2."""
    labels = {x.node: name for name, x in (names or {}).items() if x.node}
    seen: Counter[str] = Counter()
    for node in reversed(nodes):
        if node not in labels:
            seen[node.name] += 1
            labels[node] = node.name + (str(seen[node.name]) if seen[node.name] > 1 else "")
    return labels


def trace(tensor: Tensor, names: dict[str, Tensor] | None = None) -> Table:
    """Each node in the order that backward visits it, its gradient, and the shares that sum to it.

    A gradient is shown as its value if it is a scalar, and as its norm if not.
    """
    visits = rehearse(tensor)
    labels = labels_for(list(visits), names)
    table = Table()
    for node, (size, arrivals) in visits.items():
        shares = " + ".join(f"{x:.3g} from {labels[sender]}" for sender, x in arrivals)
        arrives = shares or "the start"
        table.append({"node": labels[node], "shape": node.shape, "grad": size, "arrives": arrives})
    return table
