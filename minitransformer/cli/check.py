"""Check the gradient of every op and layer, and of a whole model, by finite differences."""

import argparse

from ..checking import cases
from .common import add_device, note, pick_device


def configure(parser: argparse.ArgumentParser) -> None:
    add_device(parser)


def run(args: argparse.Namespace) -> int:
    device = pick_device(args)
    with_kernels = args.kernels is not False
    outcomes: list[cases.Outcome] = []
    row = "{:<33}{:>10}{:>10}{:>14}".format
    print(row("largest error", "rules", "kernels", "second order"))
    for check in cases.checks(device):
        found = check.outcomes(with_kernels)
        print(row(check.name, *(x.cell if x else "-" for x in found)), flush=True)
        outcomes += filter(None, found)
    failures = [outcome.failure for outcome in outcomes if outcome.failure]
    for failure in failures:
        note(failure)
    print(f"{len(outcomes) - len(failures)} of {len(outcomes)} gradient checks passed")
    return 1 if failures else 0
