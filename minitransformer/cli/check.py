"""Check the gradient of every op and layer, and of a whole model, by finite differences."""

import argparse
import itertools

from ..checking import survey
from ..checking.cases import Case, cases
from ..checking.progress import Progress
from ..support.errors import note
from ..support.fields import check_known
from .common import add_device, pick_device


def configure(parser: argparse.ArgumentParser) -> None:
    about = "check only these ops or layers, such as softmax or LayerNorm"
    parser.add_argument("names", metavar="NAME", nargs="*", help=about)
    parser.add_argument("--table", action="store_true", help="print each check's largest error")
    add_device(parser, "both are checked")


def chosen(every: list[Case], names: list[str]) -> list[Case]:
    for name in names:
        check_known("op or layer", name, ["walk", *(x.name.partition(",")[0] for x in every)])
    return [case for case in every if not names or case.name.partition(",")[0] in names]


def run(args: argparse.Namespace) -> int:
    ways = tuple(x for x in survey.WAYS if x != "kernels" or args.kernels is not False)
    device = pick_device(args, "checked too" if "kernels" in ways else "")
    todo = chosen(list(cases(device)), args.names)
    outcomes = list(survey.of_the_walk())
    # With names, the walk counts only where it is the cause.
    if args.names and "walk" not in args.names and not survey.root_causes(outcomes):
        outcomes = []
    with Progress(len(todo), "case") as progress:
        for case in todo:
            outcomes += survey.of_a_case(case, ways)
            progress.update()
    if args.table:
        print_table(outcomes)
    errors = [outcome.error for outcome in outcomes if outcome.error is not None]
    roots = survey.root_causes(outcomes)
    for root in roots:
        note(root.message + "\n")
    if further := len(outcomes) - len(errors) - len(roots):
        note(f"{further} more check(s) fail because of {'these' if roots[1:] else 'this'}")
    if not roots:
        print(f"the largest difference from finite differences is {max(errors):.0e}")
    print(f"{len(errors)} of {len(outcomes)} gradient checks passed")
    return 1 if roots else 0


def print_table(outcomes: list[survey.Outcome]) -> None:
    row = "{:<33}{:>12}{:>10}{:>14}".format
    print(row("largest error", *survey.WAYS))
    for name, group in itertools.groupby(outcomes, lambda outcome: outcome.name):
        cells = {x.way: "FAILED" if x.error is None else f"{x.error:.1e}" for x in group}
        print(row(name, *(cells.get(way, "-") for way in survey.WAYS)))
