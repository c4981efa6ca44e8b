"""Contenders in processes of their own, taking turns, so that noise falls on all alike."""

import contextlib
import multiprocessing
import platform
import re
import statistics
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from minitransformer.support import workers


def serve(pipe: Connection, build: Callable[..., Any], args: tuple[Any, ...]) -> None:
    contender = build(*args)
    del args
    while request := pipe.recv():
        name, values = request
        began = time.perf_counter()
        result = getattr(contender, name)(*values)
        pipe.send((result, time.perf_counter() - began))


class Process:
    """`build(*args)` in a new process."""

    def __init__(self, build: Callable[..., Any], *args: Any) -> None:
        spawn = multiprocessing.get_context("spawn")
        self.pipe, theirs = spawn.Pipe()
        self.process = spawn.Process(target=serve, args=(theirs, build, args), daemon=True)
        self.process.start()

    def call(self, name: str, *values: Any) -> tuple[Any, float]:
        """A method's result, and the seconds that it took."""
        self.pipe.send((name, values))
        answer = self.pipe.recv()
        time.sleep(0.2)  # BLAS and OpenMP threads spin for a while before they sleep
        return answer


@contextlib.contextmanager
def processes() -> Iterator[dict[str, Process]]:
    started: dict[str, Process] = {}
    try:
        yield started
    finally:
        for each in started.values():
            each.process.kill()
            each.process.join()


def take_turns(calls: list[tuple[Any, ...]], rounds: int) -> list[list[float]]:
    """The seconds of each (process, method, arguments...) in each round, after one to warm up."""
    seconds: list[list[float]] = [[] for _ in calls]
    for turn in range(rounds + 1):
        for (process, *call), took in list(zip(calls, seconds, strict=True))[:: (-1) ** turn]:
            took.append(process.call(*call)[1])
    return [took[1:] for took in seconds]


def peak_megabytes() -> float:
    """This process's peak resident memory. Only Linux reports it apart from its parent's."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s+(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def spread(ratios: list[float]) -> str:
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def machine() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = found[1] if found else platform.machine()
    return f"{workers.usable_cores()} cores of {cpu}, NumPy {np.__version__}"
