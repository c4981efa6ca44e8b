"""Which module each node belongs to, so that the page can fold a module's nodes into one box."""

from typing import Any

from ...autograd.graph import Node
from ..origins import origin_of


class Folds:
    """A fold is one call of a module. Fold 0 is the whole graph."""

    def __init__(self, nodes: list[Node], named: dict[str, Any]) -> None:
        """`nodes` are newest first, and `named` has the modules that the user has a name for."""
        self.folds: list[dict[str, Any]] = [{}]
        self.paths: dict[int, str] = {}  # of each module, by its id
        self.parameters: dict[Node, tuple[str, Any]] = {}
        self.chains: dict[Node, list[int]] = {}  # each node's folds, outermost first
        for name, module in sorted(named.items(), key=lambda x: -len(x[1].modules())):
            self.name_parts(name, module)
        self.fold_ops([node for node in reversed(nodes) if node.parents])
        self.fold_parameters(nodes)

    def name_parts(self, name: str, module: Any) -> None:
        for path, part in module.named_modules():
            self.paths.setdefault(id(part), f"{name}.{path}".rstrip("."))
        for path, parameter in module.named_parameters():
            self.parameters.setdefault(parameter.node, (f"{name}.{path}", parameter))

    def fold_ops(self, ops: list[Node]) -> None:
        """The nodes of one call are made one after another."""
        running: list[tuple[Any, int]] = []  # each module, and its fold
        for node in ops:
            modules = origin.modules if (origin := origin_of(node)) else ()
            for depth, (module, kind) in enumerate(modules):
                if depth >= len(running) or running[depth][0] is not module:
                    parent = running[depth - 1][1] if depth else 0
                    running[depth:] = [(module, self.new_fold(module(), kind, parent))]
            del running[len(modules) :]
            self.chains[node] = [0, *(fold for _, fold in running)]

    def new_fold(self, module: Any, kind: str, parent: int) -> int:
        """`module` is None if the program has let go of it."""
        if module is not None and id(module) not in self.paths:
            self.name_parts(kind, module)
        self.folds.append({"path": self.paths.get(id(module), kind), "type": kind, "fold": parent})
        return len(self.folds) - 1

    def fold_parameters(self, nodes: list[Node]) -> None:
        """A parameter goes into the innermost fold that holds every use of it."""
        for node in nodes:
            for leaf in (x for x in node.parents if x and not x.parents):
                if leaf in self.parameters or getattr(origin_of(leaf), "is_parameter", False):
                    earlier = self.chains.get(leaf, self.chains[node])
                    self.chains[leaf] = [fold for fold in earlier if fold in self.chains[node]]

    def of(self, node: Node) -> int:
        return self.chains.get(node, [0])[-1]
