"""What to call each node: what its program calls it, where that can be found."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from ...autograd.graph import Node
from ..origins import is_a, is_tensor, origin_of

MOST_ITEMS = 200  # of one container; a longer one holds data, and not weights


class Names:
    """Of two names for one thing the first wins, so a weight is not named after a loop's `p`."""

    def __init__(self, given: dict[str, Any], variables: Iterable[tuple[str, Any]]) -> None:
        things = [x for name, value in variables if name[:1] != "_" for x in held(name, value, 2)]
        modules = [x for x in [*given.items(), *things] if is_a(x[1], "Module")]
        self.paths: dict[int, str] = {}  # of each module, by its id
        self.tensors = {x.node: (name, x) for name, x in given.items() if is_tensor(x)}
        for name, module in sorted(modules, key=lambda x: -len(x[1].modules())):
            self.add_module(name, module)
        self.constants: dict[int, str] = {}  # by the id of their array
        for name, x in [*given.items(), *things]:
            if is_tensor(x) and x.node:
                self.tensors.setdefault(x.node, (name, x))
            elif hasattr(x, "dtype"):
                self.constants.setdefault(id(x.data if is_tensor(x) else x), name)

    def add_module(self, name: str, module: Any) -> None:
        for path, part in module.named_modules():
            self.paths.setdefault(id(part), f"{name}.{path}".rstrip("."))
        for path, parameter in module.named_parameters():
            self.tensors.setdefault(parameter.node, (f"{name}.{path}", parameter))

    def of(self, nodes: list[Node]) -> dict[Node, str]:
        found: dict[Node, str] = {}
        for node in nodes:
            found |= in_attention(node)
        found |= {x: self.tensors[x][0] for x in nodes if x in self.tensors}
        return found | {x: origin.name for x in nodes if (origin := origin_of(x)) and origin.name}


def held(name: str, x: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """It, and what it holds if it is a list, a dict or a plain object."""
    yield name, x
    if not depth or is_tensor(x) or is_a(x, "Module"):
        return
    if issubclass(type(x), dict):
        items: Any = ((f"{name}[{key!r}]", item) for key, item in x.items())
    elif issubclass(type(x), list | tuple):
        items = ((f"{name}[{i}]", item) for i, item in enumerate(x))
    elif type(x).__module__ != "builtins" and type(x).__dictoffset__:
        attributes = object.__getattribute__(x, "__dict__")  # so that none of its code runs
        items = ((f"{name}.{key}", item) for key, item in attributes.items())
    else:
        return
    for path, item in list(itertools.islice(items, MOST_ITEMS)):
        yield from held(path, item, depth - 1)


def in_attention(node: Node) -> dict[Node, str]:
    """Q, K and V, and the rows of `in_proj_weight` and `in_proj_bias` that make each."""
    found: dict[Node, str] = {}
    for letter, part in zip("QKV", node.parents, strict=True) if node.name == "attention" else ():
        if not (source := part):
            continue
        found[source] = letter
        while source and source.name in ("transpose", "reshape", "rotate"):
            source = source.parents[0]
        if source and source.name == "linear":
            slices = zip(source.parents[1:], ("weight", "bias"), strict=True)
            found |= {x: f"{letter}'s {what}" for x, what in slices if x and x.name == "getitem"}
    return found
