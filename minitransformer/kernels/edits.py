"""A kernel is proven against one text of its rule, and steps aside for any other.

proven.json has a digest of each rule with a kernel, and of every function that it can reach.
An edit to the file shows in the digest. A function that a running program swaps for its own
shows in the name that it was found under.
"""

import functools
import hashlib
import inspect
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType
from typing import Any

from ..support.errors import log_note

PROVEN = Path(__file__).with_name("proven.json")
PACKAGE = __name__.partition(".")[0] + "."

Function = Callable[..., Any]
Binding = tuple[Mapping[str, Any], str, Any]  # a namespace, a name in it, and what it held


def is_ours(value: Any) -> bool:
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(home).startswith(PACKAGE)


namespace_of: Any = functools.cache(vars)  # `vars` of a class is a new view each time


def names_in(code: CodeType) -> set[str]:
    inner = (names_in(x) for x in code.co_consts if isinstance(x, CodeType))
    return set(code.co_names).union(*inner)


def called_by(function: Function) -> Iterator[Binding]:
    """What it names: directly, in a module, in a table, or as a method of an argument."""
    names, spaces = names_in(function.__code__), [function.__globals__]
    named = [function.__globals__.get(name) for name in names]
    kinds = [*function.__annotations__.values(), *named]
    owner = function.__globals__.get(function.__qualname__.partition(".")[0])
    for value in (*kinds, owner):
        if (inspect.ismodule(value) or inspect.isclass(value)) and is_ours(value):
            spaces.append(namespace_of(value))
    places = [(space, name) for space in spaces for name in names & space.keys()]
    places += [(table, key) for table in named if isinstance(table, dict) for key in table]
    for space, name in places:
        if inspect.isfunction(inspect.unwrap(space[name])) and is_ours(space[name]):
            yield space, name, space[name]


def methods_of(kind: type) -> Iterator[Binding]:
    """What a call of such a module runs. A class that inherits a method must go on doing so."""
    for space in map(namespace_of, kind.__mro__[:-1]):
        for name in (
            "__call__",
            "forward",
            "residual",
            "feed_forward",
            "project",
            "project_new",
            "in_proj",
        ):
            yield space, name, space.get(name)


def reach_of(rule: Function, classes: list[type]) -> tuple[list[Function], list[Binding]]:
    bindings = [binding for kind in classes for binding in methods_of(kind)]
    functions = [rule, *{method for _, _, method in bindings if method}]
    for function in functions:  # which grows as we go
        for binding in called_by(function):
            # Kernels and rules call the same backend, and its functions hold no mathematics.
            if binding[2].__module__ != PACKAGE + "support.backend":
                bindings.append(binding)
                if (inner := inspect.unwrap(binding[2])) not in functions:
                    functions.append(inner)
    return functions, list({(id(x[0]), x[1]): x for x in bindings}.values())


def by_namespace(bindings: list[Binding]) -> list[tuple[Any, list[str], list[Any]]]:
    groups: dict[int, tuple[Any, list[str], list[Any]]] = {}
    for space, key, function in bindings:
        _, keys, functions = groups.setdefault(id(space), (space.get, [], []))
        keys.append(key)
        functions.append(function)
    return list(groups.values())


def name_of(function: Function) -> str:
    return f"{function.__module__.removeprefix(PACKAGE)}.{function.__qualname__}"


def digest_of(function: Function) -> str:
    return hashlib.sha256(inspect.getsource(function).encode()).hexdigest()[:16]


class Watch:
    """Knows, for each rule that has a kernel, whether it is still the rule that was proven."""

    def __init__(self, rules: dict[str, Function], classes: dict[str, list[type]]) -> None:
        self.reach = {name: reach_of(rule, classes.get(name, [])) for name, rule in rules.items()}
        self.by_namespace = {name: by_namespace(found) for name, (_, found) in self.reach.items()}
        self.noted: set[str] = set()
        self.lock = threading.Lock()

    def digests(self) -> dict[str, str]:
        functions = {f for functions, _ in self.reach.values() for f in functions}
        return dict(sorted((name_of(f), digest_of(f)) for f in functions))

    @functools.cached_property
    def edited_in_files(self) -> dict[str, set[str]]:
        proven = json.loads(PROVEN.read_bytes())
        edited = {name for name, digest in self.digests().items() if proven.get(name) != digest}
        return {name: edited & set(map(name_of, found)) for name, (found, _) in self.reach.items()}

    def edits_to(self, name: str) -> set[str]:
        bindings = self.reach[name][1]
        swapped = (
            name_of(f) if f else key for space, key, f in bindings if space.get(key) is not f
        )
        return self.edited_in_files[name].union(swapped)

    def unedited(self, name: str) -> bool:
        for get, keys, functions in self.by_namespace[name]:  # every op comes here
            if [*map(get, keys)] != functions:
                break
        else:
            if not self.edited_in_files[name]:
                return True
        if not self.edits_to(name) <= self.noted:
            self.note()
        return False

    def note(self) -> None:
        off = {name: edits for name in sorted(self.reach) if (edits := self.edits_to(name))}
        with self.lock:
            if new := set().union(*off.values()) - self.noted:
                self.noted |= new
                log_note(
                    f"{' and '.join(sorted(new))} was edited, so the readable rule runs in place "
                    f"of the kernel for {', '.join(off)}"
                )
