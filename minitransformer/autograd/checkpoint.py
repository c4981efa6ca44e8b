"""Activation checkpointing: keep a function's graph, but recompute what its pullbacks hold."""

import copy
from collections.abc import Callable
from typing import Any

from .. import streams
from ..backend import Array
from . import graph
from .tensor import Tensor, depth, paused, setting


def checkpoint(f: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """`f(*args, **kwargs)`, holding only the arguments until backward runs `f` again.

    The second run repeats the first one's dropout, so the gradients are the same.
    """
    if depth.get():
        return f(*args, **kwargs)  # an outer level would keep the activations anyway

    def run() -> tuple[Tensor, list[graph.Node]]:
        start = next(graph.clock)
        out = f(*args, **kwargs)
        if not isinstance(out, Tensor):
            raise TypeError(f"checkpoint needs f to return a Tensor, not {type(out).__name__}")
        made = graph.newest_first(out.node, since=start) if out.node else []
        return out, [node for node in made if node.parents and node.number > start]

    stream = copy.deepcopy(streams.generator())
    out, nodes = run()
    outline = [(node.name, node.shape) for node in nodes]
    recomputed: dict[int, Any] = {}

    def stand_in(place: int) -> graph.Pullback:
        def pullback(grad: Array) -> Any:
            if place not in recomputed:
                with streams.using(copy.deepcopy(stream)), setting(paused, -1):
                    again = run()[1]
                if [(node.name, node.shape) for node in again] != outline:
                    raise RuntimeError("checkpoint: f ran other ops the second time than the first")
                recomputed.update(enumerate(node.pullback for node in again))
            return recomputed.pop(place)(grad)

        return pullback

    for place, node in enumerate(nodes):
        node.pullback = stand_in(place)
    return out
