"""Recording a backward pass. The engine computes every gradient, and this file only listens."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...autograd.graph import Node
from ...autograd.tensor import Tensor
from ...support.backend import Array
from ...support.errors import InputError
from .. import origins, tracing
from . import sources
from .arrays import described
from .folds import Folds

MOST_NODES = 3000


class Shelf:
    """A list that holds each thing once, since one gradient shows in several places."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}

    def put(self, thing: Any) -> int:
        return self.places.setdefault(json.dumps(thing), len(self.places))

    def things(self) -> list[Any]:
        return [json.loads(x) for x in self.places]


def record(tensor: Tensor, names: Mapping[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
    nodes = nodes_of(tensor)
    tensors, modules = named(nodes[0], names, variables)
    folds = Folds(nodes, modules)
    tensors = dict(folds.parameters.values()) | tensors
    labels, alive = tracing.labels_for(nodes, tensors), {x.node: x for x in tensors.values()}
    alive[nodes[0]] = tensor
    places = {node: i for i, node in enumerate(nodes)}
    arrays, rules, steps = Shelf(), Shelf(), dict[Node, dict[str, Any]]()

    def shelved(array: Any) -> int | None:
        return None if array is None else arrays.put(described(array))

    def listen(node: Node, grad: Array, given: Sequence[Array], shares: Sequence[Array]) -> None:
        origin, rule = origins.origin_of(node), sources.rule_of(node)
        numbers = origin.numbers if origin else [None] * len(node.parents)
        inputs: list[dict[str, Any]] = []
        for i, parent in enumerate(node.parents):
            if parent:
                before = given[i] if given[i].shape != parent.shape else None  # it was broadcast
                share = {"share": shelved(shares[i]), "before": shelved(before)}
                inputs.append({"node": places[parent], **share})
            else:
                inputs.append({"constant": None if numbers[i] is None else str(numbers[i])})
        kept = sources.kept_by(rule, node.pullback)
        steps[node] = {
            "label": labels[node],
            "op": node.name,
            "shape": node.shape,
            "dtype": str(node.dtype),
            "fold": folds.of(node),
            "line": sources.line_of(node),
            "value": shelved(value_of(node, alive)),
            "grad": shelved(grad),
            "rule": rules.put(sources.source_of(rule, node.pullback)),
            "kernel": sources.is_kernel(node.pullback),
            "kept": [(name, shelved(x)) for name, x in kept.items()],
            "inputs": inputs,
        }

    with np.errstate(all="ignore"):  # the page marks each NaN
        tracing.rehearse(tensor, listen)
    recorded = {"nodes": [steps[node] for node in nodes], "folds": folds.folds}
    return recorded | {"arrays": arrays.things(), "rules": rules.things()}


def nodes_of(tensor: Tensor) -> list[Node]:
    """In the order of the walk."""
    root = tracing.root_of(tensor)
    origins.attach(type(root))
    nodes: list[Node] = tracing.engine_of(root).newest_first(root)
    if len(nodes) > MOST_NODES:
        cause = f"this graph has {len(nodes):,} nodes, and the explorer takes {MOST_NODES:,}"
        raise InputError(f"{cause}; explore fewer layers or steps, or detach() an earlier value")
    if not tracing.is_whole(nodes):
        cause = "backward already ran through this graph and freed it"
        raise InputError(f"{cause}; run the forward pass again, and explore before backward")
    return nodes


def named(root: Node, names: Mapping[str, Any], variables: dict[str, Any]) -> list[dict[str, Any]]:
    """The Tensors by name, and the modules by name. Of two names for one thing, `names` wins."""
    package = sys.modules[type(root).__module__.partition(".")[0]]
    kinds = package.Tensor, package.nn.Module
    for name, x in names.items():
        if not isinstance(x, kinds):
            raise InputError(
                f"names[{name!r}] must be a Tensor or a Module, not {type(x).__name__}"
            )
    given = {str(name): x for name, x in names.items()}
    taken = {id(x) for x in given.values()}
    guessed = {k: x for k, x in variables.items() if k[:1] != "_" and id(x) not in taken}
    return [
        {k: x for k, x in (guessed | given).items() if issubclass(type(x), kind)} for kind in kinds
    ]


def value_of(node: Node, alive: dict[Any, Tensor]) -> Any:
    origin = origins.origin_of(node)
    if origin and origin.value is not None:
        return origin.value
    tensor = alive.get(node, origin.tensor() if origin else None)
    return tensor.data if tensor is not None and tensor.node is node else None
