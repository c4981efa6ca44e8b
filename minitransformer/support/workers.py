"""Threads that each take one piece of work.

NumPy's elementwise loops use one core and release the GIL. So one micro-batch a thread,
with BLAS held to one thread each, keeps every core busy, which threads in BLAS alone do not.

BLAS's threads also spin while they wait for each other, which is ruinous on a busy machine. Ours
sleep. So with the kernels, a lone worker holds BLAS to one thread too, and they share out its
large arrays. A Python program that runs the plain code in one thread keeps BLAS as it set it.
"""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from . import backend, gpu
from .modes import temporarily
from .slots import offered

# Each worker holds the GIL between NumPy calls and keeps a whole gradient of its own,
# so past a handful they mostly queue and use memory.
MOST_BY_DEFAULT = 8
USUAL = f"one for each core, up to {MOST_BY_DEFAULT}; for a model of your own, 1"


class Pool(NamedTuple):
    size: int = 1  # workers, which may run a model at the same time
    cores: int = 0  # threads, which may share a kernel's work; 0 outside any `threads` block

    def map(self, f: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return shared(f, list(items), self.size)

    def share(self, f: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return shared(f, list(items), self.cores)


pool = contextvars.ContextVar("pool", default=Pool())  # noqa: B039  (it is a tuple)
helpers = functools.cache(ThreadPoolExecutor)
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=helpers.cache_clear)


def current() -> Pool:
    """The threads of the enclosing `threads` block, or else this thread alone."""
    return pool.get()


def shared(f: Callable[[Any], Any], items: list[Any], count: int) -> list[Any]:
    """This thread and its helpers each take the next item. Nobody waits for a helper to wake."""
    if min(count, len(items)) < 2:
        return [f(item) for item in items]
    waiting, results = iter(list(enumerate(items))), [None] * len(items)

    def work() -> None:
        pool.set(Pool(cores=1))
        try:
            for i, item in waiting:
                results[i] = f(item)
        finally:
            list(waiting)  # after an error, no thread starts another item

    def assist(device: str) -> None:
        backend.namespace(device)  # each thread has a current GPU of its own
        with one_blas_thread():  # with MKL and OpenMP, the limit belongs to one thread
            work()

    # A new thread would not know of no_grad and the other modes.
    mine, *theirs = (contextvars.copy_context() for _ in items[:count])
    futures = [helpers(count - 1).submit(modes.run, assist, gpu.current()) for modes in theirs]
    try:
        mine.run(work)
    finally:
        errors = [future.exception() for future in futures if not future.cancel()]
    if error := next(filter(None, errors), None):
        raise error
    return results


@functools.cache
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


def blas_threads() -> int:
    """As the environment or the program has set them."""
    return min(max((x.num_threads for x in blas().lib_controllers), default=1), usable_cores())


def one_blas_thread() -> Any:
    """A block that found the limit at 1 must not restore that, after another has lifted it."""
    is_limited = all(x.num_threads == 1 for x in blas().lib_controllers)
    return contextlib.nullcontext() if is_limited else blas().limit(limits=1)


@contextlib.contextmanager
def threads(count: int, hold_blas: bool = False, share_cores: bool = False) -> Iterator[Pool]:
    """Yields `count` workers. `share_cores` says that other ranks run beside us."""
    cores = count if count > 1 or share_cores else current().cores or blas_threads()
    holds = hold_blas or count > 1 or offered.get()
    limit = one_blas_thread() if holds else contextlib.nullcontext()
    with limit, temporarily(pool, Pool(count, cores)):
        yield current()
