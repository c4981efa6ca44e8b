"""Which module each node belongs to, so that the page can fold a module's nodes into one box."""

from typing import Any

from ...autograd.graph import Node
from ..origins import is_a, origin_of
from .names import Names, numbered


class Folds:
    """A fold is one call of a module. Fold 0 is the whole graph."""

    def __init__(self, nodes: list[Node], names: Names) -> None:
        """`nodes` are newest first."""
        self.names = names
        self.folds: list[dict[str, Any]] = [{}]
        self.chains: dict[Node, list[int]] = {}  # each node's folds, outermost first
        self.fold_ops([node for node in reversed(nodes) if node.parents])
        self.fold_parameters(nodes)
        paths = {i: fold["path"] for i, fold in enumerate(self.folds) if fold}
        for i, label in numbered(paths).items():
            self.folds[i]["label"] = label

    def fold_ops(self, ops: list[Node]) -> None:
        by_call: dict[Any, int] = {}
        for node in ops:
            chain = self.chains[node] = [0]
            for call, module in origin.calls if (origin := origin_of(node)) else ():
                if call not in by_call:
                    by_call[call] = self.new_fold(module, chain[-1])
                chain.append(by_call[call])

    def new_fold(self, module: Any, parent: int) -> int:
        kind = type(module).__name__
        if id(module) not in self.names.paths:
            self.names.add_module(kind, module)
        self.folds.append({"path": self.names.paths[id(module)], "type": kind, "fold": parent})
        return len(self.folds) - 1

    def fold_parameters(self, nodes: list[Node]) -> None:
        """A parameter goes into the innermost fold that holds every use of it."""
        for node in nodes:
            for leaf in (x for x in node.parents if x and not x.parents):
                if leaf in self.names.tensors and is_a(self.names.tensors[leaf][1], "Parameter"):
                    earlier = self.chains.get(leaf, self.chains[node])
                    self.chains[leaf] = [fold for fold in earlier if fold in self.chains[node]]

    def of(self, node: Node) -> int:
        return self.chains.get(node, [0])[-1]
