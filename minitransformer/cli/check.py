"""Check the gradient of every op and layer, and of a whole model, by finite differences."""

import argparse
import multiprocessing
import signal
import sys
from collections.abc import Iterator
from typing import Any

from .. import kernels
from ..explain import gradient_checks, origins
from ..support import workers
from ..support.modes import temporarily
from .common import add_device, note, pick_device

CHECKS: list[gradient_checks.Check] = []  # here, so that a forked process has them


def configure(parser: argparse.ArgumentParser) -> None:
    add_device(parser)


@temporarily(origins.recording, False)
def run(args: argparse.Namespace) -> int:
    device = pick_device(args)
    with_kernels = args.kernels is not False
    outcomes: list[gradient_checks.Outcome] = []
    row = "{:<33}{:>10}{:>10}{:>14}".format
    print(row("largest error", "rules", "kernels", "second order"))
    CHECKS[:] = gradient_checks.checks(device)
    for check, found in zip(CHECKS, all_outcomes(device, with_kernels), strict=True):
        print(row(check.name, *(x.cell if x else "-" for x in found)), flush=True)
        outcomes += filter(None, found)
    failures = [outcome.failure for outcome in outcomes if outcome.failure]
    for failure in failures:
        note(failure)
    print(f"{len(outcomes) - len(failures)} of {len(outcomes)} gradient checks passed")
    return 1 if failures else 0


def outcomes_at(index: int, with_kernels: bool) -> Any:
    return CHECKS[index].outcomes(with_kernels)


def all_outcomes(device: str, with_kernels: bool) -> Iterator[Any]:
    """The time goes to Python, so only processes can share it. Edited code stays in this one,
    where a breakpoint works. Only on Linux is it safe to fork.
    """
    count = workers.default_count(device)
    if count < 2 or sys.platform != "linux" or not kernels.allows_twins():
        yield from (check.outcomes(with_kernels) for check in CHECKS)
        return
    ignoring = signal.signal, (signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    with multiprocessing.get_context("fork").Pool(count, *ignoring) as pool:
        longest_first = reversed(range(len(CHECKS)))
        jobs = [pool.apply_async(outcomes_at, (i, with_kernels)) for i in longest_first]
        yield from (job.get() for job in reversed(jobs))
