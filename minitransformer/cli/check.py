"""Check the gradient of every op and layer, and of a whole model, by finite differences."""

import argparse
from collections.abc import Callable

from .. import kernels, selfcheck
from ..autograd.gradcheck import GradcheckError, Passed
from .common import add_device, note, pick_device


def configure(parser: argparse.ArgumentParser) -> None:
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    device = pick_device(args)
    with_kernels = kernels.are_on(device.partition(":")[0])
    failures, count = [], 0

    def cell(name: str, check: Callable[[], Passed], fast: bool) -> str:
        nonlocal count
        count += 1
        try:
            with kernels.use_kernels(fast):
                return f"{check().max_error:.1e}"
        except GradcheckError as error:
            failures.append(f"{name}: {error}")
            return "FAILED"

    row = "{:<26}{:>10}{:>10}{:>14}".format
    print(row("largest error", "rules", "kernels", "second order"))
    for check in selfcheck.checks(device):
        cells = (
            cell(check.name, check.first_order, False),
            cell(f"{check.name}, with kernels", check.first_order, True) if with_kernels else "-",
            cell(f"{check.name}, second order", check.second_order, False) if check.nests else "-",
        )
        print(row(check.name, *cells), flush=True)
    for failure in failures:
        note(failure)
    print(f"{count - len(failures)} of {count} gradient checks passed")
    return 1 if failures else 0
