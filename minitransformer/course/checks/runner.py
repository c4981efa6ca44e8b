"""One stage, in the process that grader.py starts for it."""

import faulthandler
import importlib
import json
import sys
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from . import engine, layers, model  # noqa: F401  (importing them fills the table)
from .tools import CHECKS, Wrong

PACKAGE = "mytransformer"
MOST_MEMORY = 8 << 30  # bytes, so that a loop which grows a list cannot take the machine with it


def run(package: Any, stage: int) -> dict[str, Any]:
    for function, check in CHECKS[stage]:
        try:
            with np.errstate(all="ignore"):
                check(package)
        except BaseException as error:  # SystemExit too
            return {"function": function, "failure": explained(error)}
    return {"failure": None}


def explained(error: BaseException) -> str:
    if isinstance(error, Wrong):
        return str(error)
    while error.__cause__:  # the engine adds an op's name and shapes to an error from inside it
        error = error.__cause__
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}, is not valid Python: {error.msg}."
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if PACKAGE in Path(frame.filename).parts]
    if isinstance(error, NotImplementedError) and frames:
        return f"{frames[-1].name} is not written yet."
    problem = f"{type(error).__name__}: {error}"
    if not frames:
        return f"What it returned could not be used ({problem}). Is a `return` missing?"
    return f"It raised {problem}\n" + "".join(traceback.format_list(frames[-3:])).rstrip()


def main() -> None:
    folder, stage, scratch_folder, limit = sys.argv[1:]
    scratch = Path(scratch_folder)
    if sys.platform == "linux" and int(stage) in CHECKS:
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY if hard < 0 else hard, hard))
    sys.modules["minitransformer"] = None  # type: ignore[assignment]
    sys.pycache_prefix = scratch_folder  # or a stale .pyc could stand in for a quick edit
    sys.path.append(folder)
    with (scratch / "stuck").open("w") as stuck:
        faulthandler.dump_traceback_later(float(limit), exit=True, file=stuck)
        try:
            package = importlib.import_module(PACKAGE)
            for name in ("greedy", "beam", "cache", "prompts"):
                importlib.import_module(f"{PACKAGE}.decoding.{name}")
            if int(stage) in CHECKS:
                result = run(package, int(stage))
            else:
                result = {"failure": None, "written": model.published(package, scratch)}
        except BaseException as error:
            result = {"failure": explained(error)}
        (scratch / "result").write_text(json.dumps(result))
