"""Threads that each take one piece of work.

NumPy's elementwise loops use one core and release the GIL. So one micro-batch a thread,
with BLAS held to one thread each, keeps every core busy, which threads in BLAS alone do not.
"""

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from .modes import temporarily

# Each worker holds the GIL between NumPy calls and keeps a whole gradient of its own,
# so past a handful they mostly queue and use memory.
MOST_BY_DEFAULT = 8


class Pool(NamedTuple):
    executor: ThreadPoolExecutor | None = None
    size: int = 1

    def map(self, f: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        if self.executor is None or is_debugging():  # a breakpoint stops only its own thread
            return [f(item) for item in items]

        def run(item: Any) -> Any:
            with temporarily(pool, Pool()):  # a worker that waited for its own pool would hang
                return f(item)

        # A new thread would not know of no_grad and the other modes.
        futures = [self.executor.submit(contextvars.copy_context().run, run, x) for x in items]
        return [future.result() for future in futures]


pool = contextvars.ContextVar("pool", default=Pool())  # noqa: B039  (it is a tuple)


def current() -> Pool:
    """The threads of the enclosing `threads` block, or else this thread alone."""
    return pool.get()


def is_debugging() -> bool:
    """Whether something is following this thread line by line, other than coverage.py."""
    if sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.DEBUGGER_ID):
        return True
    tracer = sys.gettrace()
    owner = type(getattr(tracer, "__self__", tracer))
    return tracer is not None and not owner.__module__.startswith("coverage")


def usable_cores() -> int:
    """The cores that this process may use, within any container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())  # "max" when there is no quota
        cores = min(cores, max(1, round(quota / period)))
    return cores


def default_count(device: str, cores: int | None = None) -> int:
    return min(cores or usable_cores(), MOST_BY_DEFAULT) if device == "cpu" else 1


@functools.cache
def blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def threads(count: int, share_cores: bool = False) -> Iterator[Pool]:
    """Yields `count` threads. `share_cores` says that other ranks run beside us."""
    with blas().limit(limits=1 if count > 1 or share_cores else None):
        # With MKL and OpenMP the limit belongs to one thread, so each worker sets it again.
        limit = functools.partial(blas().limit, limits=1)
        executor = ThreadPoolExecutor(count, initializer=limit) if count > 1 else None
        try:
            with temporarily(pool, Pool(executor, count)):
                yield current()
        finally:
            if executor:
                executor.shutdown(cancel_futures=True)
