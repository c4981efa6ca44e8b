"""Watching the modules of a model as it runs."""

import collections
import contextlib
import inspect
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import nn
from ..autograd import graph
from ..autograd.rules import Result, Rule
from ..autograd.trees import tree_map
from ..models.language import LanguageModel
from ..nn import rules
from ..nn.attention import Pattern, is_watched
from ..nn.module import evaluating
from ..support import backend
from ..support.backend import widen
from ..support.errors import InputError
from ..support.slots import observing
from .table import Table


@dataclass
class Call:
    path: str  # as in the state dict; "" for the model itself
    module: nn.Module
    depth: int  # how many modules hold it: encoder is 1, and encoder.layers.0 is 2
    first: int  # the nodes made during the call have numbers from `first` to `last`
    last: float = np.inf
    shape: Any = None


def shape_of(value: Any) -> Any:
    return getattr(value, "shape", type(value).__name__)


@contextlib.contextmanager
def watching(model: nn.Module) -> Iterator[list[Call]]:
    """Yields a list that gains an entry as each module of `model` is called."""
    calls: list[Call] = []
    paths = {x: path for path, x in model.named_modules() if type(x) is not Pattern}
    every_path = set(paths.values())

    def watched(module: nn.Module) -> Any:
        inner, steps = module.forward, paths[module].split(".")
        depth = sum(".".join(steps[: i + 1]) in every_path for i in range(len(steps)))
        depth = depth if paths[module] else 0

        def forward(*args: Any, **kwargs: Any) -> Any:
            calls.append(call := Call(paths[module], module, depth, next(graph.clock)))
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


def attention_weights(model: nn.Module, *inputs: Any, by_module: bool = False) -> dict[str, Any]:
    """Run the model with dropout off, and return its attention weights, by kind or by module.

    "encoder", "decoder" and "cross" are (layers, batch, heads, queries, keys). "attention" has a
    model's own calls of `F.scaled_dot_product_attention`, and failing all of those, "softmax" has
    every softmax. Where the calls of a kind differ in shape, they come as a list.

    If ours and the model's own are mixed, each map is also there under its module's name. If a
    layer then has no place in its kind, the names are all there is.
    """
    kinds, maps = kinds_of(model), list[tuple[str, str, np.ndarray]]()

    def attend(rule: Rule, /, *arrays: Any, **options: Any) -> Result:
        plain, (value, pullback) = inspect.unwrap(rule), rule(*arrays, **options)
        weights = value
        if plain is rules.attention:  # it never hands its weights out, so work them out again
            weights = rules.attention_weights(widen(arrays[0]), widen(arrays[1]), options["mask"])
        if plain in (rules.attention, rules.masked_softmax, rules.softmax):
            running = [call for call in calls if call.last == np.inf]
            owner = next((call for call in running if call.module in kinds), running[-1])
            other = "softmax" if plain is rules.softmax else "attention"
            maps.append((kinds.get(owner.module, other), owner.path, backend.to_numpy(weights)))
        return value, pullback

    def as_changed(module: nn.Module, inputs: Any, weights: Any) -> None:
        maps[-1] = (*maps[-1][:2], weights.numpy())

    with contextlib.ExitStack() as stack:
        for x in kinds:
            if isinstance(x, nn.MultiheadAttention) and is_watched(x.pattern):
                stack.enter_context(x.pattern.register_forward_hook(as_changed))
        calls = stack.enter_context(watching(model))
        with evaluating(model.modules()), observing(attend):
            model(*inputs)
    if not maps:
        raise InputError(
            "the model computed no attention; it must call nn.MultiheadAttention, "
            "F.scaled_dot_product_attention or F.softmax"
        )
    by_kind = grouped((kind, x) for kind, _, x in maps)
    by_name = {path: x[0] if len(x) == 1 else x for path, x in grouped(x[1:] for x in maps).items()}
    ours = [f"{path}." for kind, path, _ in maps if kind in kinds.values()]
    expected = [c.path for c in calls if c.module in kinds or re.search(r"\blayers\.\d+$", c.path)]
    has_gaps = ours and not all(any(x.startswith(f"{path}.") for x in ours) for path in expected)
    if by_module or has_gaps:
        return by_name
    is_mixed = 0 < len(ours) < len(maps) or {"attention", "softmax"} <= by_kind.keys()
    found = {kind: x for kind, x in by_kind.items() if kind != "softmax" or len(by_kind) == 1}
    return (by_name if is_mixed else {}) | found


def kinds_of(model: nn.Module) -> dict[Any, str]:
    """Whatever stands in a layer's place for attention has that place's kind."""
    kinds: Any = {x: "encoder" for x in model.modules() if isinstance(x, nn.MultiheadAttention)}
    for layer in model.modules()[::-1]:  # so that a language model comes after its layers
        if isinstance(layer, nn.TransformerDecoderLayer):
            kinds |= {layer.self_attn: "decoder", layer.multihead_attn: "cross"}
        elif isinstance(layer, nn.TransformerEncoderLayer):
            kinds[layer.self_attn] = "encoder"
        elif isinstance(layer, LanguageModel):
            kinds |= dict.fromkeys(kinds.keys() & layer.modules(), "decoder")
    return dict(kinds)


def grouped(pairs: Iterable[tuple[str, np.ndarray]]) -> dict[str, Any]:
    """The arrays of each name, stacked if they have one shape."""
    found = collections.defaultdict(list)
    for name, x in pairs:
        found[name].append(x)
    return {k: np.stack(xs) if len({x.shape for x in xs}) == 1 else xs for k, xs in found.items()}
