"""The nodes that the page marks: where a NaN or an infinity began, in values and in gradients."""

from typing import Any

from ...autograd.graph import Node
from ...support.backend import Array
from ..faults import Suspects, fault_of
from ..origins import origin_of
from . import sources
from .names import Names


def among_values(
    nodes: list[Node], values: dict[Any, Array], suspects: Suspects, names: Names
) -> dict[str, Any] | None:
    """`nodes` are newest first. A fault that does not reach the loss is harmless."""
    loss = values[nodes[0]]
    if not (outcome := fault_of(loss)):
        return None
    trail = suspects.trail_of(loss)
    by_origin = {origin_of(node): node for node in nodes}
    passed = [by_origin[origin] for origin in trail.ops if origin in by_origin]
    if not passed:  # the ops were not recorded, so take the oldest value that is known
        node = [x for x in nodes if fault_of(values.get(x)) == outcome][-1]
        return {"node": nodes.index(node), "fault": outcome, "outcome": outcome}

    node, first = passed[-1], trail.ops[-1]
    found: dict[str, Any] = {"fault": trail.fault, "outcome": outcome}
    if trail.input is not None:  # no recorded op made it
        if first in by_origin and (parent := node.parents[trail.input]):
            node = parent
        else:
            found["constant"] = {"name": names.constants.get(id(first.inputs[trail.input]))}
    elif first not in by_origin:  # its op has no node, since it needed no gradient
        name = names.constants.get(id(first.value))
        found["constant"] = {"name": name, "op": first.op, "line": sources.line_of(first)}
    return found | {"node": nodes.index(node)}


def among_gradients(nodes: list[Node], sent: dict[Node, list[str | None]]) -> dict[str, Any] | None:
    """`sent` has the fault of each node's shares. One that reaches no leaf is harmless."""
    harmful: dict[Node, str] = {}
    for node in reversed(nodes):
        for parent, fault in zip(node.parents, sent[node], strict=True):
            if fault and parent and (parent in harmful or not parent.parents):
                harmful.setdefault(node, fault)
    first = next((node for node in nodes if node in harmful), None)
    return {"node": nodes.index(first), "fault": harmful[first]} if first else None
