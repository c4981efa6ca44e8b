"""Modes that wrap every rule through the engine's `observer`: finding a NaN, and profiling."""

import contextlib
import functools
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..autograd import graph
from ..autograd.rules import Result, Rule
from ..autograd.tensor import raw
from ..kernels import cpu, switch
from ..support import backend
from ..support.backend import Array
from ..support.modes import temporarily
from ..support.slots import inspector, observing
from .faults import Suspects, fault_of
from .origins import cell_of, is_users, title_of
from .table import Table


class NonFiniteError(FloatingPointError):
    """An op made a NaN or an infinity, in its value or in a gradient."""


def users_line() -> str:
    frame, number = next(x for x in traceback.walk_stack(None) if is_users(x[0]))
    line = traceback.FrameSummary(frame.f_code.co_filename, number, "")
    where = f"{cell_of(line.filename) or line.filename}, line {number}"
    return where + (f": {line.line}" if line.line else "")


@contextlib.contextmanager
def find_nan(allow_infinity: bool = False) -> Iterator[None]:
    """Stop at the first value or gradient that is not finite, naming the op and your line.

    With the forward pass outside the block, only the op is named.
    Allow infinity if you mask scores with −∞ yourself.
    """
    suspects = Suspects()

    def fault(*arrays: Any) -> str | None:
        found = fault_of(*arrays)
        return None if allow_infinity and found == "infinity" else found

    def cause_of(value: Array) -> str:
        trail = suspects.trail_of(value)
        if trail.input is not None:
            return ", from an input that was already not finite"
        if len(trail.ops) == 1:
            return ""
        name, line = trail.ops[-1]
        return f", from the {trail.fault} that {name} gave ({line})"

    def run(rule: Rule, /, *arrays: Any, **options: Any) -> Result:
        name, line = title_of(rule, options), users_line()
        with np.errstate(all="ignore"):
            value, pullback = rule(*arrays, **options)
        value = suspects.note((name, line), functools.partial(rule, **options), arrays, value)
        if found := fault(value):
            raise NonFiniteError(f"{name} gave {found}{cause_of(value)}, at {line}")

        def checked(grad: Array) -> Any:
            with np.errstate(all="ignore"):
                shares = pullback(grad)
            check_shares(name, grad, shares, f"the op is at {line}")
            return shares

        return value, checked

    def check_shares(name: str, grad: Array, shares: Any, where: str) -> None:
        if found := fault(*shares):
            cause = ", from a gradient that was already not finite" if fault(grad) else ""
            raise NonFiniteError(f"the pullback of {name} gave {found}{cause}; {where}")

    def inspect(root: graph.Node) -> None:
        """For the ops that ran before the block."""
        for node in graph.newest_first(root):
            if node.pullback:
                node.pullback = functools.partial(inspected, node.name, node.parents, node.pullback)

    def inspected(name: str, parents: Any, pullback: graph.Pullback, grad: Array) -> Any:
        shares = pullback(grad)
        used = [share for share, parent in zip(shares, parents, strict=False) if parent]
        check_shares(name, grad, used, "for its line, wrap the forward pass too")
        return shares

    with observing(run), temporarily(inspector, inspect), np.errstate(all="ignore"):
        yield


@contextlib.contextmanager
def profile() -> Iterator[Table]:
    """Yields a table of each op's calls and times. When the block ends, the slowest come first."""
    table, lock = Table(), threading.Lock()
    rows: dict[tuple[str, str], dict[str, Any]] = {}

    def clock(array: Array) -> float:
        if backend.on_gpu(raw(array)):  # or we would time the launch and not the work
            backend.namespace("cuda").cuda.get_current_stream().synchronize()
        return 1000 * time.perf_counter()

    def run(rule: Rule, /, *arrays: Any, **options: Any) -> Result:
        name, began = rule.__name__, clock(arrays[0])
        picked: list[str] = []
        with temporarily(switch.log, picked):
            value, pullback = rule(*arrays, **options)
        took = clock(value) - began
        is_kernel = name in picked or rule.__module__.startswith(cpu.__name__)
        ran = "kernel" if is_kernel else "plain, calling kernels" if picked else "plain"
        with lock:
            if (name, ran) not in rows:
                times = {"forward ms": 0.0, "backward ms": 0.0}
                rows[name, ran] = {"op": name, "ran": ran, "calls": 0, **times}
                table.append(rows[name, ran])
            row = rows[name, ran]
            row["calls"] += 1
            row["forward ms"] += took

        def timed(grad: Array) -> Any:
            began = clock(grad)
            shares = pullback(grad)
            took = clock(grad) - began
            with lock:
                row["backward ms"] += took
            return shares

        return value, timed

    with observing(run):
        yield table
    table.sort(key=lambda row: -row["forward ms"] - row["backward ms"])
