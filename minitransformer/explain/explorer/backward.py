"""Recording a backward pass. The engine computes every gradient, and this file only listens."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...autograd.graph import Node
from ...autograd.tensor import Tensor
from ...support.backend import Array
from ...support.errors import InputError
from .. import tracing
from ..faults import Suspects, fault_of
from ..origins import op_of, origin_of
from . import alarms, sources
from .arrays import described
from .folds import Folds
from .names import Names, numbered

MOST_NODES = 3000


class Shelf:
    """A list that holds each thing once, since one gradient shows in several places."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}

    def put(self, thing: Any) -> int:
        return self.places.setdefault(json.dumps(thing), len(self.places))

    def things(self) -> list[Any]:
        return [json.loads(x) for x in self.places]


def record(tensor: Tensor, names: Names, suspects: Suspects) -> dict[str, Any]:
    nodes = nodes_of(tensor)
    folds = Folds(nodes, names)
    labels, values = tracing.labelled(nodes, names.of(nodes)), values_of(tensor, nodes, names)
    labels = numbered({node: labels[node] for node in reversed(nodes)})
    sent: dict[Node, list[str | None]] = {}
    places = {node: i for i, node in enumerate(nodes)}
    arrays, rules, steps = Shelf(), Shelf(), dict[Node, dict[str, Any]]()

    def shelved(array: Any) -> int | None:
        return None if array is None else arrays.put(described(array))

    def listen(node: Node, grad: Array, given: Sequence[Array], shares: Sequence[Array]) -> None:
        origin, (rule, pullback) = origin_of(node), sources.rule_of(node)
        inputs: list[dict[str, Any]] = []
        for i, parent in enumerate(node.parents):
            if parent:
                before = before_summing(node, i, grad, given[i])
                share = {"share": shelved(shares[i]), "before": shelved(before)}
                inputs.append({"node": places[parent], **share})
            elif not origin or origin.inputs[i] is not None:
                x = origin.inputs[i] if origin and sources.is_numeric(origin.inputs[i]) else None
                inputs.append({"constant": shelved(x), "name": names.constants.get(id(x))})
        sent[node] = [fault_of(share) for share in shares]
        steps[node] = {
            "label": labels[node],
            "op": op_of(node),
            "shape": node.shape,
            "dtype": str(node.dtype),
            "fold": folds.of(node),
            "line": sources.line_of(origin),
            "value": shelved(values.get(node)),
            "grad": shelved(grad),
            "rule": rules.put(sources.source_of(rule, pullback)),
            "kernel": sources.is_kernel(pullback),
            "kept": [(name, shelved(x)) for name, x in sources.kept_by(rule, pullback).items()],
            "inputs": inputs,
        }

    with np.errstate(all="ignore"):  # the page marks each NaN
        tracing.rehearse(tensor, listen)
    return {
        "nodes": [steps[node] for node in nodes],
        "folds": folds.folds,
        "arrays": arrays.things(),
        "rules": rules.things(),
        "faultyValue": alarms.among_values(nodes, values, suspects, names),
        "faultyGradient": alarms.among_gradients(nodes, sent),
        "recorded": all(origin_of(node) for node in nodes if node.parents),
    }


def values_of(tensor: Tensor, nodes: list[Node], names: Names) -> dict[Any, Array]:
    """Those that were recorded, and those that the program still holds."""
    values = {node: x.data for node, (_, x) in names.tensors.items()} | {tensor.node: tensor.data}
    for node in nodes:
        if origin := origin_of(node):
            values |= dict(zip(node.parents, origin.inputs, strict=True)) | {node: origin.value}
    return values


def before_summing(node: Node, i: int, grad: Array, given: Array) -> Array | None:
    """If input i was broadcast, the gradient of its copies. `linear` sums its bias's itself."""
    copies = grad if (node.name, i) == ("linear", 2) else given
    parent: Any = node.parents[i]
    return copies if copies.size != math.prod(parent.shape) else None


def nodes_of(tensor: Tensor) -> list[Node]:
    """In the order of the walk."""
    root = tracing.root_of(tensor)
    nodes: list[Node] = tracing.engine_of(root).newest_first(root)
    if len(nodes) > MOST_NODES:
        cause = f"this graph has {len(nodes):,} nodes, and the explorer takes {MOST_NODES:,}"
        raise InputError(f"{cause}; explore fewer layers or steps, or detach() an earlier value")
    if not tracing.is_whole(nodes):
        cause = "backward already ran through this graph and freed it"
        raise InputError(f"{cause}; run the forward pass again, and explore before backward")
    return nodes
