"""What to call each node: what its program calls it, where that can be found."""

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ...autograd.graph import Node
from ...support import backend
from ..origins import is_a, is_tensor, origin_of

MOST_ITEMS = 200  # of one container; a longer one holds data, and not weights
MOST_HELD = 2000  # things that are looked at under one variable
DEEPEST = 5  # as in net.blocks[0].layers[1].W

Key = TypeVar("Key")


class Names:
    """Of two names for one thing the first wins, so a weight is not named after a loop's `p`."""

    def __init__(self, given: dict[str, Any], variables: Iterable[tuple[str, Any]]) -> None:
        things = [x for name, value in variables if name[:1] != "_" for x in held(name, value)]
        modules = [x for x in [*given.items(), *things] if is_a(x[1], "Module")]
        self.paths: dict[int, str] = {}  # of each module, by its id
        self.tensors = {x.node: (name, x) for name, x in given.items() if is_tensor(x)}
        for name, module in sorted(modules, key=lambda x: -len(x[1].modules())):
            self.add_module(name, module)
        self.constants: dict[int, str] = {}  # by the id of their array
        for name, x in [*given.items(), *things]:
            if is_tensor(x) and x.node:
                self.tensors.setdefault(x.node, (name, x))
            elif is_tensor(x) or backend.is_array(x):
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


def numbered(names: dict[Key, str]) -> dict[Key, str]:
    """Things that share a name get a number each, in order: h 1, h 2."""
    counts = Counter(names.values())
    numbers = {name: itertools.count(1) for name in counts}
    found = dict(names)
    for key, name in names.items():
        if counts[name] > 1:
            candidates = (f"{name} {number}" for number in numbers[name])
            found[key] = next(x for x in candidates if x not in counts)
    return found


def held(name: str, x: Any) -> Iterator[tuple[str, Any]]:
    """It and what it holds, each once and by its shortest path."""
    waiting, seen = deque([(name, x, 0)]), {id(x)}
    while waiting:
        name, x, depth = waiting.popleft()
        yield name, x
        if depth < DEEPEST and len(seen) < MOST_HELD:
            for path, item in list(itertools.islice(items_of(name, x), MOST_ITEMS)):
                if id(item) not in seen:
                    seen.add(id(item))
                    waiting.append((path, item, depth + 1))


def items_of(name: str, x: Any) -> Iterator[tuple[str, Any]]:
    """What is directly inside a list, a dict or a plain object."""
    if issubclass(type(x), dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in dict.items(x))
    elif issubclass(type(x), list | tuple):
        yield from ((f"{name}[{i}]", item) for i, item in enumerate(x))
    elif is_plain_object(x):
        for key, item in attributes_of(x).items():
            if not (key.startswith("_") and is_plain_object(item)):  # as a notebook's shell is
                yield f"{name}.{key}", item


def attributes_of(x: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(x, "__dict__"))  # so that none of its code runs
    except AttributeError:  # some classes that are written in C hide theirs
        return {}


def is_plain_object(x: Any) -> bool:
    if type(x).__module__ == "builtins" or issubclass(type(x), type):
        return False
    return bool(type(x).__dictoffset__) and not (is_tensor(x) or is_a(x, "Module"))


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
