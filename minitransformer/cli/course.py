"""Build the engine and the Transformer yourself, stage by stage, with a grader."""

import argparse
import math
import os
import shlex
import subprocess
import textwrap
import time
from pathlib import Path
from typing import Any

from ..course import autograder, grader, skeleton, stages
from ..course.stages import PACKAGE, PROJECTS, REQUIRED, STAGES, Part, check_number, title_of
from ..runs import files
from ..support.errors import InputError, note
from .common import add_command

KILLED = "The grader was stopped. It probably ran out of memory."
ACTIONS = {
    "start": "write a package with blank functions for you to fill in",
    "check": "grade the stages in order, up to the first that fails",
    "show": "run something that you can see, on the code of a stage or project that has passed",
    "solution": "write the package and the projects with everything filled in",
    "autograder": "write a zip that grades submissions on Gradescope",
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    start, check, show, solution, zipped = (add_command(actions, *x) for x in ACTIONS.items())
    for action in (start, check, show, solution):
        action.add_argument("dir", metavar="DIR", type=Path, help="the student's folder")
    about = "begin at stage N, with the earlier ones filled in (default: 1)"
    start.add_argument("--stage", type=int, metavar="N", help=about)
    about = "add this project's blank file; the folder may exist already"
    start.add_argument("--project", choices=list(PROJECTS), help=about)
    about = "leave the gradients' formulas out of the docstrings, the guide and the hints"
    start.add_argument("--no-formulas", action="store_true", help=about)

    for action in (check, zipped):
        about = f"grade stages 1 to N; stage {len(STAGES)} runs GPT-2 (default: {REQUIRED})"
        add_part(action.add_mutually_exclusive_group(), about, "grade this project alone")
        about = "the processor time that each stage or project may take (default: 15 to 180)"
        action.add_argument("--time-limit", type=seconds, metavar="SECONDS", help=about)
    check.add_argument("--only", metavar="FUNCTION", help="check this one function")
    how = check.add_mutually_exclusive_group()
    about = "open a debugger at your breakpoint() or at an error, with no time limit"
    how.add_argument("--debug", action="store_true", help=about)
    how.add_argument("--json", action="store_true", help="print Gradescope's results format")
    about = f"write that format here after each part, and stop within {grader.GRADESCOPE} seconds"
    how.add_argument("--gradescope", type=Path, metavar="FILE", help=about)
    zipped.add_argument("--out", required=True, type=Path, metavar="FILE.zip", help="what to write")

    part = show.add_mutually_exclusive_group(required=True)
    add_part(part, "the stage to show", "the project to show")
    about = "a text of your own for the bpe, gpt or sampling project to learn from"
    show.add_argument("--text", metavar="FILE", help=about)
    for action in (check, show):
        about = "the published model that the last stage runs (default: %(default)s)"
        action.add_argument("--model", default=grader.GPT2, help=about)


def add_part(group: Any, about_stage: str, about_project: str) -> None:
    group.add_argument("--stage", type=int, metavar="N", help=about_stage)
    group.add_argument("--project", choices=list(PROJECTS), help=about_project)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be a positive number of seconds, not {text}")
    return float(text)


def run(args: argparse.Namespace) -> int:
    if args.action == "check":
        return check_as_json(args) if args.json or args.gradescope else check(args)
    if args.action == "show":
        from ..course import demos  # here, since no other command should wait for its imports

        part = args.project or check_number(args.stage)
        return demos.show(grader.find_work(args.dir), part, args.text, args.model)
    if args.action == "autograder":
        for line in autograder.write(args.out, parts_of(args)[-1], args.time_limit):
            note(line)
    elif args.action == "solution":
        skeleton.write_solution(args.dir)
        note(f"wrote {args.dir}")
    else:
        start(args)
    return 0


def start(args: argparse.Namespace) -> None:
    formulas = not args.no_formulas
    if not (args.project and (args.dir / PACKAGE).is_dir() and args.stage is None):
        skeleton.write(args.dir, 1 if args.stage is None else args.stage, formulas)
        note(f"wrote {args.dir}; its README.md says what to do next")
    if args.project:
        skeleton.add_project(args.dir, args.project, formulas)
        note(f"wrote {args.dir / args.project}.py; its first line says where the specification is")


def parts_of(args: argparse.Namespace) -> list[Part]:
    if getattr(args, "only", None):
        part, args.only = stages.find_function(args.only, args.project)
        return [part]
    last = check_number(REQUIRED if args.stage is None else args.stage)
    return [args.project] if args.project else [*range(1, last + 1)]


def options_of(args: argparse.Namespace) -> grader.Options:
    deadline = time.monotonic() + grader.GRADESCOPE if args.gradescope else math.inf
    return grader.Options(args.only or None, args.debug, args.time_limit, args.model, deadline)


def check(args: argparse.Namespace) -> int:
    parts, folder = parts_of(args), grader.find_work(args.dir)
    try:
        for verdict in grader.grade(folder, parts, options_of(args)):
            name = title_of(verdict.part) + (f", only {args.only}" if args.only else "")
            lines = verdict.message.splitlines()
            if verdict.passed and not args.only:
                lines.append(f"See it run: {command_to_show(folder, verdict.part, args.model)}")
            print(f"{name}: {'passed' if verdict.passed else 'FAILED'}")
            print(textwrap.indent("".join(f"{x}\n" for x in lines), "  "), end="", flush=True)
    except grader.Unloadable as error:
        print(error)
        return 1
    return 0 if verdict.passed else 1


def check_as_json(args: argparse.Namespace) -> int:
    """Whatever goes wrong, a student on Gradescope must see why."""
    parts, verdicts, why = list[Part](), list[grader.Verdict](), ""

    def results(why: str) -> str:
        content = files.as_json(grader.for_gradescope(verdicts, parts, why))
        if args.gradescope:
            files.write_bytes(args.gradescope, content)
        return content.decode()

    try:
        parts = parts_of(args)
        results(KILLED)
        for verdict in grader.grade(grader.find_work(args.dir), parts, options_of(args)):
            verdicts.append(verdict)
            results(KILLED)
    except Exception as error:
        why = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    print(results(why), end="")
    return 0 if not why and verdicts[-1].passed else 1


def command_to_show(folder: Path, part: Part, model: str) -> str:
    place = os.path.join(".", folder) if str(folder).startswith("-") else str(folder)
    words = ["minitransformer", "course", "show", place]
    words += ["--project" if isinstance(part, str) else "--stage", str(part)]
    words += [f"--model={model}"] if part == len(STAGES) and model != grader.GPT2 else []
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
