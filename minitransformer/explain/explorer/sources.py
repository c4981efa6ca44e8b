"""The code behind a node: the line that made it, its rule, and what its pullback kept."""

import contextlib
import inspect
import itertools
import linecache
import sys
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from ...autograd.graph import Node
from ...support import backend
from ...support.package import PACKAGE
from ..origins import Origin, cell_of, origin_of

RULE_MODULES = ("autograd.rules", "nn.rules", "nn.losses", "nn.llama", "kernels.layers")
MOST_LINES = 6  # of one expression


def line_of(origin: Origin | None) -> dict[str, Any] | None:
    """The user's lines in three parts, with the expression that made the node in the middle."""
    if not (origin and origin.line):
        return None
    code, instruction = origin.line
    first, last, start, stop = next(itertools.islice(code.co_positions(), instruction // 2, None))
    first, last = first or 0, last or 0
    if last - first >= MOST_LINES:
        last, stop = first + MOST_LINES - 1, None
    lines = [linecache.getline(code.co_filename, i) for i in range(first, last + 1)]
    text, start = "".join(lines).rstrip().encode(), start or 0  # a column counts bytes
    stop = len(text) if stop is None else len("".join(lines[:-1]).encode()) + stop
    parts = [x.decode(errors="replace") for x in (text[:start], text[start:stop], text[stop:])]
    where = f"{file_of(code.co_filename)}, line {first}"
    return {"where": where, "parts": [parts[0].lstrip(), *parts[1:]]}


def file_of(path: str) -> str:
    return cell_of(path) or Path(path).name


def is_kernel(function: Any) -> bool:
    module = str(getattr(function, "__module__", ""))
    return module.startswith((f"{PACKAGE}.kernels.cpu", f"{PACKAGE}.kernels.cuda"))


def rule_of(node: Node) -> tuple[Any, Any]:
    """And its pullback. Where a kernel ran, this is the rule that it stood in for, if any."""
    origin = origin_of(node)
    pullback = origin.pullback if origin else node.pullback
    rule = origin.rule if origin else getattr(pullback, "__globals__", {}).get(node.name)
    if rule is None or is_kernel(pullback):
        modules = (sys.modules[f"{PACKAGE}.{name}"] for name in RULE_MODULES)
        rule = next((getattr(x, node.name) for x in modules if hasattr(x, node.name)), rule)
    return rule and inspect.unwrap(rule), pullback


def source_of(rule: Any, pullback: Any) -> dict[str, Any] | None:
    """The rule's lines, and which of them are its pullback."""
    rule = rule or pullback  # of a rule that is local to a function, only that is known
    try:
        lines, first = inspect.getsourcelines(rule)
    except (OSError, TypeError):  # as for a rule that was typed at Python's prompt
        return None
    marked = set()
    if is_defined_in(rule, pullback):
        marked = {number - first for *_, number in pullback.__code__.co_lines() if number}
    path = inspect.getfile(rule)
    is_ours = str(rule.__module__).partition(".")[0] == PACKAGE
    folder = f"{Path(path).parent.name}/" if is_ours else ""
    return {
        "where": f"{folder}{file_of(path)}, line {first}",
        "lines": textwrap.dedent("".join(lines)).rstrip().split("\n"),
        "pullback": [min(marked), max(marked)] if marked else None,
    }


def is_defined_in(rule: Any, pullback: Any) -> bool:
    both = inspect.isfunction(rule) and inspect.isfunction(pullback)
    return both and pullback.__code__ in rule.__code__.co_consts


def kept_by(rule: Any, pullback: Any) -> dict[str, Any]:
    """The arrays and numbers that the pullback took from the rule, under their names there."""
    kept = {}
    if is_defined_in(rule, pullback):
        cells = zip(pullback.__code__.co_freevars, pullback.__closure__ or (), strict=True)
        for name, cell in cells:
            with contextlib.suppress(ValueError):  # a variable that was never set
                kept[name] = cell.cell_contents
    return {name: x for name, x in kept.items() if is_numeric(x) and not isinstance(x, int)}


def is_numeric(x: Any) -> bool:
    if isinstance(getattr(x, "dtype", None), np.dtype):
        return backend.is_float(x.dtype) or x.dtype.kind in "biu"
    return isinstance(x, int | float)
