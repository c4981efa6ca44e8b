"""Activation checkpointing: keep a function's graph, but recompute what its pullbacks hold."""

import contextvars
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ..support import backend, streams
from ..support.backend import Array
from ..support.modes import depth
from . import graph
from .tensor import Tensor


def checkpoint(f: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """`f(*args, **kwargs)`, holding only the arguments until backward runs `f` again.

    The second run repeats the first one's dropout, so the gradients are the same. Nothing
    else that `f` reads may change in between.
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

    def run_again() -> list[graph.Node]:
        with streams.using(copy.deepcopy(stream)):
            second, made = run()
        if [(node.name, node.shape) for node in made] != outline or differ(second.data, value):
            raise RuntimeError("checkpoint: f computed something else the second time it ran")
        return made

    stream, modes = copy.deepcopy(streams.generator()), contextvars.copy_context()
    out, nodes = run()
    value = out.data
    outline = [(node.name, node.shape) for node in nodes]
    recomputed: dict[int, Any] = {}

    def stand_in(place: int) -> graph.Pullback:
        def pullback(grad: Array) -> Any:
            if place not in recomputed:
                recomputed.update(enumerate(node.pullback for node in modes.run(run_again)))
            return recomputed.pop(place)(grad)

        return pullback

    for place, node in enumerate(nodes):
        node.pullback = stand_in(place)
    return out


def differ(a: Array, b: Array) -> bool:
    if backend.on_gpu(a) or np.array_equal(a, b):  # on a GPU, to look would make each step wait
        return False
    return not np.allclose(a.astype(float), b.astype(float), 1e-3, 1e-5, equal_nan=True)
