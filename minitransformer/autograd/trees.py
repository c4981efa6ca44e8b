"""Lists, tuples and dicts of arrays, nested to any depth. The arrays are the tree's leaves."""

import numbers
from collections.abc import Callable, Iterable
from typing import Any


def is_branch(tree: Any) -> bool:
    """A list of plain numbers, such as [1.0, 2.0], is one array."""
    return isinstance(tree, dict) or (isinstance(tree, list | tuple) and shape_of(tree) is None)


def shape_of(x: Any) -> tuple[int, ...] | None:
    if not isinstance(x, list | tuple) or hasattr(x, "_fields"):
        return () if isinstance(x, numbers.Number) else None
    inner, *others = {shape_of(item) for item in x} or {None}
    return None if others or inner is None else (len(x), *inner)


def tree_map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`tree`, with each leaf replaced by `f` of it and of what is at its place in the others."""
    if tree is None:
        return None
    return branch_map(f, tree, *others) if is_branch(tree) else f(tree, *others)


def branch_map(f: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """`tree_map`, where the top is known to be a branch, as a tuple of arguments is."""
    for other in others:
        if outline(other) != outline(tree):
            raise ValueError(f"expected {outline(tree)}, not {outline(other)}")
    if isinstance(tree, dict):
        return {key: tree_map(f, tree[key], *(x[key] for x in others)) for key in tree}
    items = [tree_map(f, *group) for group in zip(tree, *others, strict=True)]
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def outline(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with keys {sorted(map(repr, tree))}"
    return f"a sequence of {len(tree)}" if isinstance(tree, list | tuple) else "one array"


def leaves_of(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    return tree_map(lambda _: next(remaining), tree)
