"""Watching a backward pass, node by node."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from ..autograd.graph import Node, Pullback
from ..autograd.tensor import Tensor, raw
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError
from .origins import op_of
from .table import Table

# It hears of each node: its gradient, what its pullback gave, and what each parent received.
Listener = Callable[[Node, Array, Sequence[Array], Sequence[Array]], None]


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


def is_whole(nodes: list[Node]) -> bool:
    """Whether `backward` has freed no part of the graph."""
    return all(node.pullback or not node.parents for node in nodes)


def rehearse(tensor: Tensor, listen: Listener) -> None:
    """Run the engine's own backward pass, but keep the graph and leave every `.grad` alone."""
    graph = engine_of(root := root_of(tensor))
    pullbacks = {node: node.pullback for node in graph.newest_first(root) if node.pullback}

    def watched(node: Node) -> Pullback:
        def pullback(grad: Array) -> list[Array]:
            given = pullbacks[node](grad)
            node.pullback = lambda _: given  # so that the engine checks and unbroadcasts them
            pairs = iter(graph.pull(node, grad))
            shares = [next(pairs)[1] if parent else None for parent in node.parents]
            node.pullback = pullbacks[node]
            listen(node, grad, given, shares)
            return shares

        return pullback

    try:
        for node in pullbacks:
            node.pullback = watched(node)
        kept = graph.backward(root, np.ones_like(tensor.data))
    finally:
        for node, pullback in pullbacks.items():
            node.pullback = pullback
    for leaf in (node for node in kept if not node.parents):
        listen(leaf, kept[leaf], (), ())


def visits_of(tensor: Tensor) -> dict[Node, Visit]:
    visits: dict[Node, Visit] = {}
    arrivals = defaultdict[Node, list[tuple[Node, float]]](list)

    def listen(node: Node, grad: Array, _: Any, shares: Sequence[Array]) -> None:
        visits[node] = Visit(size_of(grad), arrivals[node])
        for parent, share in zip(node.parents, shares, strict=True):
            if parent:
                arrivals[parent].append((node, size_of(share)))

    rehearse(tensor, listen)
    return dict(sorted(visits.items(), key=lambda visit: -visit[0].number))


def labels_for(nodes: list[Node], names: dict[str, Tensor] | None) -> dict[Node, str]:
    return labelled(nodes, {x.node: name for name, x in (names or {}).items() if x.node})


def labelled(nodes: list[Node], names: dict[Node, str]) -> dict[Node, str]:
    """The names given, and for the rest the op with a count in forward order: add, add2."""
    labels = dict(names)
    seen: Counter[str] = Counter()
    for node in reversed(nodes):
        if node not in labels:
            seen[op := op_of(node)] += 1
            labels[node] = op + (str(seen[op]) if seen[op] > 1 else "")
    return labels


def trace(tensor: Tensor, names: dict[str, Tensor] | None = None) -> Table:
    """Each node in the order that backward visits it, its gradient, and the shares that sum to it.

    A gradient is shown as its value if it is a scalar, and as its norm if not.
    """
    visits = visits_of(tensor)
    labels = labels_for(list(visits), names)
    table = Table()
    for node, (size, arrivals) in visits.items():
        shares = " + ".join(f"{x:.3g} from {labels[sender]}" for sender, x in arrivals)
        arrives = shares or "the start"
        table.append({"node": labels[node], "shape": node.shape, "grad": size, "arrives": arrives})
    return table
