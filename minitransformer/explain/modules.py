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
from ..autograd.trees import tree_map
from ..models.language import LanguageModel
from ..nn import rules
from ..nn.module import evaluating
from ..support import backend
from ..support.backend import widen
from ..support.errors import InputError
from ..support.modes import temporarily
from .table import Table


@dataclass
class Call:
    path: str  # as in the state dict; "" for the model itself
    module: nn.Module
    others: list[str]  # every module's path
    first: int  # the nodes made during the call have numbers from `first` to `last`
    last: float = np.inf
    shape: Any = None

    @property
    def depth(self) -> int:
        """How many modules hold it: encoder is 1, and encoder.layers.0 is 2."""
        return sum(self.path.startswith(f"{path}.") for path in self.others) + bool(self.path)


def shape_of(value: Any) -> Any:
    return getattr(value, "shape", type(value).__name__)


@contextlib.contextmanager
def watching(model: nn.Module) -> Iterator[list[Call]]:
    """Yields a list that gains an entry as each module of `model` is called."""
    calls: list[Call] = []
    paths = {module: path for path, module in model.named_modules()}
    every_path = list(paths.values())

    def watched(module: nn.Module) -> Any:
        inner = module.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            calls.append(call := Call(paths[module], module, every_path, next(graph.clock)))
            out = inner(*args, **kwargs)
            call.last, call.shape = next(graph.clock), tree_map(shape_of, out)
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


def attention_weights(model: nn.Module, *inputs: Any) -> dict[str, Any]:
    """Run the model with dropout off, and return its attention weights, by kind.

    "encoder", "decoder" and "cross" are (layers, batch, heads, queries, keys). "attention" has a
    model's own calls of `F.scaled_dot_product_attention`, and failing all of those, "softmax" has
    every softmax. Where the calls of a kind differ in shape, they come as a list.
    """
    kinds: Any = {x: "encoder" for x in model.modules() if isinstance(x, nn.MultiheadAttention)}
    for layer in model.modules():
        if isinstance(layer, LanguageModel):
            kinds |= dict.fromkeys(kinds.keys() & layer.modules(), "decoder")
        elif isinstance(layer, nn.TransformerDecoderLayer):
            kinds |= {layer.self_attn: "decoder", layer.multihead_attn: "cross"}
    found: dict[str, list[np.ndarray]] = {}

    def observe(rule: Rule) -> Rule:
        def attend(*arrays: Any, **options: Any) -> Result:
            value, pullback = rule(*arrays, **options)
            weights = value
            if rule is rules.attention:  # it never hands its weights out, so work them out again
                q, k, _ = map(widen, arrays)
                weights = rules.attention_weights(q, k, options["mask"])
            running = next((call.module for call in calls[::-1] if call.last == np.inf), None)
            kind = "softmax" if rule is rules.softmax else kinds.get(running, "attention")
            found.setdefault(kind, []).append(backend.to_numpy(weights))
            return value, pullback

        return attend if rule in (rules.attention, rules.masked_softmax, rules.softmax) else rule

    with evaluating(model.modules()), watching(model) as calls, temporarily(observer, observe):
        model(*inputs)
    if not found:
        raise InputError(
            "the model computed no attention; it must call nn.MultiheadAttention, "
            "F.scaled_dot_product_attention or F.softmax"
        )
    return {
        kind: np.stack(layers) if len({x.shape for x in layers}) == 1 else layers
        for kind, layers in found.items()
        if kind != "softmax" or len(found) == 1
    }
