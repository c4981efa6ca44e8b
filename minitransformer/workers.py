"""Threads that each take one piece of work.

NumPy's elementwise loops use one core and release the GIL. So one micro-batch a thread,
with BLAS held to one thread each, keeps every core busy, which threads in BLAS alone do not.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

# Each worker holds the GIL between NumPy calls and keeps a whole gradient of its own,
# so past a handful they mostly queue and use memory.
MOST_BY_DEFAULT = 8

Map = Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]]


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
def threads(count: int, share_cores: bool = False) -> Iterator[Map]:
    """Yields a `map` over `count` threads. `share_cores` says that other ranks run beside us."""
    with blas().limit(limits=1 if count > 1 or share_cores else None):
        if count == 1:
            yield lambda f, items: [f(item) for item in items]
            return
        pool = ThreadPoolExecutor(count)

        def map_in_threads(f: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
            # A new thread would not know of no_grad and the other modes.
            futures = [pool.submit(contextvars.copy_context().run, f, item) for item in items]
            return [future.result() for future in futures]

        try:
            yield map_in_threads
        finally:
            pool.shutdown(cancel_futures=True)
