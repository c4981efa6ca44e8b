"""Build the engine and the Transformer yourself, stage by stage, with a grader."""

import argparse
import json
import textwrap
from pathlib import Path

from ..course import grader, skeleton
from ..course.stages import REQUIRED, STAGES
from .common import add_command, note


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    start = add_command(actions, "start", "write a package with blank functions for you to fill in")
    check = add_command(actions, "check", "grade the stages in order, up to the first that fails")
    solution = add_command(actions, "solution", "write the package with every function filled in")
    for action in (start, check, solution):
        action.add_argument("dir", metavar="DIR", type=Path, help="the student's folder")
    about = "begin at stage N, with the earlier ones filled in (default: %(default)s)"
    start.add_argument("--stage", type=int, default=1, metavar="N", help=about)
    about = f"stop after stage N; stage {len(STAGES)} runs GPT-2 (default: %(default)s)"
    check.add_argument("--stage", type=int, default=REQUIRED, metavar="N", help=about)
    check.add_argument("--json", action="store_true", help="print Gradescope's results format")
    about = "the published model that the last stage runs (default: %(default)s)"
    check.add_argument("--model", default=grader.GPT2, help=about)
    solution.set_defaults(stage=len(STAGES))


def run(args: argparse.Namespace) -> int:
    if args.action != "check":
        skeleton.write(args.dir, args.stage)
        note(f"wrote {args.dir}; its README.md says what to do next")
        return 0
    verdicts = []
    for verdict in grader.grade(args.dir, args.stage, args.model):
        verdicts.append(verdict)
        if not args.json:
            print(f"{verdict.name}: {'passed' if verdict.passed else 'FAILED'}", flush=True)
            print(textwrap.indent(verdict.message, "  "), end="\n" * bool(verdict.message))
    if args.json:
        print(json.dumps(grader.for_gradescope(verdicts, args.stage), indent=2))
    return 0 if verdicts[-1].passed else 1
