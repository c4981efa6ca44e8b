"""One stage or project, in the process that grader.py starts for it."""

import builtins
import contextlib
import importlib
import json
import os
import random
import sys
import threading
import time
import traceback
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from . import attention, decoding, engine, layers, model, projects, walk  # noqa: F401  (the table)
from .tools import CHECKS, Now, Wrong, is_same, note

PACKAGE = "mytransformer"
MOST_MEMORY = 600 << 20  # bytes. With the grader itself, that fits in Gradescope's 768 MB


def load(folder: Path) -> Any:
    """The student's package, whatever else has its name on Python's path."""
    sys.path.insert(0, str(folder))
    for name in ("greedy", "beam", "prompts"):
        importlib.import_module(f"{PACKAGE}.decoding.{name}")
    return sys.modules[PACKAGE]


def run(package: Any, part: int | str, only: str | None = None) -> None:
    """Raises at the first failure. `Now` then says where."""
    Now.function, Now.call, Now.formulas = "", "", getattr(package, "FORMULAS", True)
    modules = [package, importlib.import_module(part)] if isinstance(part, str) else [package]
    for function, check in CHECKS.get(part, []):
        if only in (None, function):
            Now.function, Now.call = function, ""
            is_missing = isinstance(part, str) and not hasattr(modules[1], function)
            if is_missing:
                raise Wrong(f"{function} is not written yet.")
            before = shared_state()
            check(*modules)
            if not is_same(shared_state(), before):
                raise Wrong(
                    "It changed what the whole program shares: NumPy's or Python's global random "
                    "generator, or np.seterr. Hint: draw from a Generator, as default_rng makes."
                )


def shared_state() -> list[Any]:
    return [np.random.get_state(), random.getstate(), np.geterr()]


def theirs(stack: traceback.StackSummary, folder: Path) -> list[traceback.FrameSummary]:
    return [frame for frame in stack if Path(frame.filename).is_relative_to(folder)]


def lines_of(frames: list[traceback.FrameSummary]) -> str:
    """The first frame is in the function that we called, and the last ones are where it failed."""
    return "".join(traceback.format_list(frames[:1] + frames[1:][-3:])).rstrip()


def last_call() -> str:
    return f"\nThe call was {Now.call}." if Now.call else ""


def explained(error: BaseException, folder: Path) -> str:
    frames = theirs(traceback.extract_tb(error.__traceback__), folder)
    while error.__cause__:  # the engine adds an op's name and shapes to an error from inside it
        error = error.__cause__
        frames += theirs(traceback.extract_tb(error.__traceback__), folder)
    if isinstance(error, Wrong):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.filename}, line {error.lineno}, is not valid Python: {error.msg}."
    if isinstance(error, NotImplementedError) and frames:
        return f"{frames[-1].name} is not written yet."
    if type(error).__name__ == "BdbQuit":
        return "It started a debugger. To use one, add --debug."
    problem = f"{type(error).__name__}: {error}"
    if not frames:
        return f"The grader could not call it, or use what it returned ({problem}).{last_call()}"
    return f"It raised {problem}{last_call()}\n{lines_of(frames)}"


def report(scratch: Path, **result: Any) -> None:
    result = {"function": Now.function, "notes": Now.notes} | result
    (scratch / "result").write_text(json.dumps(result))


def watch(limit: float, folder: Path, scratch: Path) -> None:
    """Processor time, unlike the clock's, is the same on a busy machine."""
    spent, began = defaultdict[str, float](float), time.process_time()
    while (total := sum(spent.values())) < limit:
        time.sleep(0.1)
        spent[Now.function] += time.process_time() - began - total
    slowest = max(spent, key=spent.__getitem__)
    failure = f"Stopped after {limit:g} seconds of processor time, {spent[slowest]:.0f} of them in "
    failure += f"{slowest or 'your code'}. It is too slow, or has an endless loop."
    if slowest == Now.function:
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])
        failure += f"{last_call()}\n{lines_of(theirs(stack, folder))}"
    report(scratch, function=slowest, failure=failure.rstrip())
    os._exit(1)


def forget_prints() -> None:
    """Standard output and standard error are one file, which the grader reads afterwards."""
    with contextlib.suppress(OSError):
        os.ftruncate(1, 0)
        os.lseek(1, 0, os.SEEK_SET)


def confine(limit: float, folder: Path, scratch: Path, limits_memory: bool) -> None:
    threading.Thread(target=watch, args=(limit, folder, scratch), daemon=True).start()
    if sys.platform == "linux" and limits_memory:
        import resource

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY if hard < 0 else hard, hard))
    sys.breakpointhook = lambda *_, **__: note("breakpoint() was skipped; to stop, add --debug.")
    Now.forget_prints = forget_prints


def lend_only_explain(folder: Path) -> None:
    """It looks at a student's Tensors. The rest of the library is the answer to each stage."""
    usual = builtins.__import__

    def checked(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        is_theirs = Path((globals or {}).get("__file__") or "").is_relative_to(folder)
        if is_theirs and name.partition(".")[0] == "minitransformer":
            for wanted in [f"{name}.{x}" for x in fromlist or ()] or [name]:
                if not wanted.startswith("minitransformer.explain"):
                    raise Wrong(f"It imports {wanted}, which is the library's. Use {PACKAGE}.")
        return usual(name, globals, locals, fromlist, level)

    builtins.__import__ = checked
    sys.path.append(str(Path(__file__).parents[3]))


def main() -> None:
    scratch = Path(sys.argv[1])
    job = json.loads((scratch / "job").read_bytes())
    folder, part, package = Path(job["folder"]), job["part"], None
    lend_only_explain(folder)
    sys.pycache_prefix = str(scratch)  # or a stale .pyc could stand in for a quick edit
    np.seterr(all="ignore")
    if not job["debug"]:
        confine(job["limit"], folder, scratch, part in CHECKS)
    try:
        package = load(folder)
        run(package, part, job["only"])
        written = None if part in CHECKS else decoding.published(package, scratch)
        report(scratch, failure=None, written=written)
    except BaseException as error:  # SystemExit too
        report(scratch, failure=explained(error, folder), is_unloadable=package is None)
        if job["debug"]:
            examine(error, folder)


def examine(error: BaseException, folder: Path) -> None:
    """If the student's own code raised, open the debugger there."""
    import pdb

    error = error.__cause__ or error
    is_known = isinstance(error, Wrong | NotImplementedError) or type(error).__name__ == "BdbQuit"
    if not is_known and theirs(traceback.extract_tb(error.__traceback__), folder):
        print(f"{type(error).__name__}: {error}")
        pdb.post_mortem(error.__traceback__)
