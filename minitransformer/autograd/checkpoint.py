"""Activation checkpointing: keep a function's graph, but recompute what its pullbacks hold."""

import contextvars
import copy
import functools
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..support import backend, streams
from ..support.backend import Array
from ..support.modes import depth
from ..support.package import PACKAGE
from ..support.slots import observing
from . import graph
from .rules import Result, Rule
from .tensor import Tensor


def checkpoint(f: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """`f(*args, **kwargs)`, holding only the arguments until backward runs `f` again.

    The second run repeats the first one's dropout, so the gradients are the same. Nothing
    else that `f` reads may change in between.
    """
    if depth.get():
        return f(*args, **kwargs)  # an outer level would keep the activations anyway

    def run() -> tuple[Tensor, list[graph.Node], list[graph.Node]]:
        """The value, the nodes that `f` made, and the older nodes that those read."""
        start = next(graph.clock)
        with observing(with_inputs):
            out = f(*args, **kwargs)
        if not isinstance(out, Tensor):
            raise TypeError(f"checkpoint needs f to return a Tensor, not {type(out).__name__}")
        made = graph.newest_first(out.node, since=start) if out.node else []
        made = [node for node in made if node.parents and node.number > start]
        return out, made, [x for node in made for x in node.parents if x and x.number < start]

    def run_again() -> list[graph.Node]:
        with streams.using(copy.deepcopy(stream)):
            second, made, read = run()
        if read != inputs:
            raise RuntimeError(
                "checkpoint: f read other Tensors the second time it ran. A lambda in a loop sees "
                "the loop's last values; give them as arguments, as in checkpoint(f, x, layer)"
            )
        if list(map(outline_of, made)) != outline or differ(second.data, value):
            raise RuntimeError("checkpoint: f computed something else the second time it ran")
        return made

    stream, modes = copy.deepcopy(streams.generator()), contextvars.copy_context()
    out, nodes, inputs = run()
    value, outline = out.data, list(map(outline_of, nodes))
    recomputed: dict[int, Any] = {}

    def stand_in(place: int) -> graph.Pullback:
        def pullback(grad: Array) -> Any:
            if place not in recomputed:
                recomputed.update(enumerate(node.pullback for node in modes.run(run_again)))
            return recomputed.pop(place)(grad)

        vars(pullback)["outline"] = outline[place]  # for a checkpoint around this one
        return pullback

    for place, node in enumerate(nodes):
        node.pullback = stand_in(place)
    return out


def with_inputs(rule: Rule, /, *arrays: Any, **options: Any) -> Result:
    """Leaves each op's inputs on its pullback."""
    value, pullback = rule(*arrays, **options)
    vars(pullback := functools.partial(pullback))["inputs"] = arrays, options
    return value, pullback


def outline_of(node: graph.Node) -> Any:
    """With a digest of the op's constants. Another mask can give the same value, and not slope."""
    about = vars(node.pullback)
    if "outline" not in about:
        arrays, options = about.pop("inputs")
        constants = [x for x, parent in zip(arrays, node.parents, strict=True) if not parent]
        about["outline"] = node.name, node.shape, digest([*constants, *options.values()])
    return about["outline"]


def digest(x: Any) -> Any:
    """An array on a GPU is left out, as in `differ`."""
    if isinstance(x, np.ndarray):
        return zlib.crc32(np.ascontiguousarray(x).reshape(-1).view(np.uint8).data)
    if isinstance(x, list | tuple):
        return list(map(digest, x))
    if isinstance(x, int | float):
        return repr(x)
    is_ours = type(x).__module__.startswith(f"{PACKAGE}.nn.")  # a mask, or a loss's target
    return digest([*vars(x).values()]) if is_ours and not callable(x) else None


def differ(a: Array, b: Array) -> bool:
    if backend.on_gpu(a) or np.array_equal(a, b):  # on a GPU, to look would make each step wait
        return False
    return not np.allclose(a.astype(float), b.astype(float), 1e-3, 1e-5, equal_nan=True)
