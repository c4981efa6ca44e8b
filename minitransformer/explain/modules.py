"""Watching the modules of a model as it runs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import nn
from ..autograd import graph
from ..autograd.rules import Result, Rule
from ..autograd.tensor import observer
from ..nn import rules
from ..nn.module import evaluating
from ..support import backend
from ..support.backend import widen
from ..support.modes import temporarily
from .table import Table


@dataclass
class Call:
    path: str  # as in the state dict; "" for the model itself
    module: nn.Module
    first: int  # the nodes made during the call have numbers from `first` to `last`
    last: float = np.inf
    shape: Any = None

    @property
    def depth(self) -> int:
        """encoder is 1, encoder.layers.0 is 2, and encoder.layers.0.norm1 is 3."""
        return sum(not part.isdecimal() for part in self.path.split(".") if part)


@contextlib.contextmanager
def watching(model: nn.Module) -> Iterator[list[Call]]:
    """Yields a list that gains an entry as each module of `model` is called."""
    calls: list[Call] = []
    paths = {model: ""}
    for path, member in model.members():
        if isinstance(member, nn.Module):
            paths.setdefault(member, path)

    def watched(module: nn.Module) -> Any:
        inner = module.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            calls.append(call := Call(paths[module], module, next(graph.clock)))
            out = inner(*args, **kwargs)
            call.last, call.shape = next(graph.clock), getattr(out, "shape", type(out).__name__)
            return out

        return forward

    own = {module: vars(module)["forward"] for module in paths if "forward" in vars(module)}
    try:
        for module in paths:
            vars(module)["forward"] = watched(module)  # hides the class's method for now
        yield calls
    finally:
        for module in paths:
            del vars(module)["forward"]
            vars(module).update({"forward": own[module]} if module in own else {})


def summary(model: nn.Module, *inputs: Any, depth: int = 2) -> Table:
    """Run the model, and list each module's output shape and parameter count, in calling order.

    The first row is the whole model, which counts a tied weight once.
    """
    with evaluating(model.modules()), watching(model) as calls:
        model(*inputs)
    return Table(
        {
            "module": call.path or "(all)",
            "type": type(call.module).__name__,
            "output": call.shape,
            "parameters": sum(x.size for x in call.module.parameters()),
        }
        for call in calls
        if call.depth <= depth
    )


def attention_weights(model: nn.Module, *inputs: Any) -> dict[str, np.ndarray]:
    """Run the model with dropout off, and return "encoder", "decoder" and "cross" weights.

    Each has shape (layers, batch, heads, queries, keys). A model that lacks a kind omits it.
    """
    kinds: dict[nn.Module, str] = {}
    for layer in model.modules():
        if isinstance(layer, nn.TransformerDecoderLayer):
            kinds |= {layer.self_attn: "decoder", layer.multihead_attn: "cross"}
    found: dict[str, list[np.ndarray]] = {}

    def observe(rule: Rule) -> Rule:
        def attend(*packed: Any, **options: Any) -> Result:
            # A kernel never hands its weights out, so the readable rule works them out again.
            q, k, _ = rules.unpack(tuple(map(widen, packed)), options["heads"])
            weights = backend.to_numpy(rules.attention_weights(q, k, options["mask"]))
            found.setdefault(kinds.get(calls[-1].module, "encoder"), []).append(weights)
            return rule(*packed, **options)

        return attend if rule is rules.multi_head_attention else rule

    with evaluating(model.modules()), watching(model) as calls, temporarily(observer, observe):
        model(*inputs)
    return {kind: np.stack(layers) for kind, layers in found.items()}
