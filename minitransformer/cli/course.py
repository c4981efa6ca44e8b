"""Build the engine and the Transformer yourself, stage by stage, with a grader."""

import argparse
import json
import textwrap
from pathlib import Path

from ..course import grader, skeleton
from ..course.stages import REQUIRED, STAGES
from .common import note


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def add(name: str, text: str) -> argparse.ArgumentParser:
        action = actions.add_parser(name, help=text, description=text)
        action.add_argument("dir", metavar="DIR", type=Path)
        return action

    start = add("start", "write a package with its key bodies blank")
    start.add_argument(
        "--stage", type=int, default=1, metavar="N", help="fill in the stages before N"
    )
    check = add("check", "run the stages in order, and stop at the first that fails")
    about = f"stop after stage N (default: {REQUIRED}); stage {len(STAGES)} runs GPT-2"
    check.add_argument("--stage", type=int, default=REQUIRED, metavar="N", help=about)
    check.add_argument("--json", action="store_true", help="write Gradescope's results format")
    check.add_argument(
        "--model", default=grader.GPT2, help=f"for the last stage (default: {grader.GPT2})"
    )
    add("solution", "write the package all filled in").set_defaults(stage=len(STAGES))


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
