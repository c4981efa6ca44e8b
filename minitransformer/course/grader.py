"""Grading. Each stage or project has a process of its own, with the student's package only."""

import dataclasses
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..decoding.greedy import greedy
from ..decoding.prompts import PromptDecoder
from ..inference import opening
from ..support.errors import InputError
from ..support.tokens import Special
from . import handout
from .stages import PACKAGE, REQUIRED, STAGES, Part, files_of, guide_for, title_of

GPT2 = "hf:openai-community/gpt2"
PROMPT = "The chain rule says that"
# Seconds of processor time. They are many times what a right answer needs.
LIMIT, LONG_LIMIT = 15, 180  # the second is for the parts that train, and for the projects
GRADESCOPE = 540  # seconds on the clock, for all parts together. At 600, it gives up and scores 0
MOST_SHOWN = 2000  # bytes of what the student's code printed
START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from checks.runner import main; "
START += "del sys.path[0]; main()"
# One BLAS thread, since waiting threads spin, which would count as processor time.
BLAS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "VECLIB_MAXIMUM")
ENVIRONMENT = {"PYTHONHASHSEED": "0"} | {f"{x}_THREADS": "1" for x in BLAS}


@dataclasses.dataclass(frozen=True)
class Options:
    only: str | None = None  # the one function to check
    debug: bool = False
    limit: float | None = None
    model: str = GPT2
    deadline: float = math.inf  # by time.monotonic


USUAL = Options()


class Unloadable(InputError):
    """The package cannot be imported, which is no stage's fault."""


class Verdict(NamedTuple):
    part: Part
    passed: bool
    message: str

    def as_test(self) -> dict[str, Any]:
        """In Gradescope's format."""
        status = "passed" if self.passed else "failed"
        score = {"score": int(self.passed), "max_score": 1, "status": status}
        output = {"output": self.message, "output_format": "text", "visibility": "visible"}
        number = self.part if isinstance(self.part, int) else 1
        return {"name": title_of(self.part), "number": str(number), **score, **output}


def find_work(folder: Path, depth: int = 2) -> Path:
    """The folder that holds the package. A zipped submission often has it further down."""
    for level in range(depth + 1):
        found = [x.parents[1] for x in sorted(folder.glob(f"{'*/' * level}{PACKAGE}/__init__.py"))]
        if len(found) > 1:
            raise InputError(f"{found[0]} and {found[1]} both have a {PACKAGE} folder; choose one")
        if found:
            return found[0]
    raise InputError(f"{folder} has no {PACKAGE} folder with its __init__.py; see: course start -h")


def grade(folder: Path, parts: Sequence[Part], options: Options = USUAL) -> Iterator[Verdict]:
    """The parts in order, up to the first that fails."""
    for part in parts:
        yield (verdict := run_part(folder, part, options))
        if not verdict.passed:
            return


def run_part(folder: Path, part: Part, options: Options = USUAL) -> Verdict:
    if isinstance(part, str) and not (folder / f"{part}.py").is_file():
        raise InputError(f"{folder} has no {part}.py; run: course start DIR --project {part}")
    with tempfile.TemporaryDirectory() as name:
        tokenizer = hand_over(options.model, Path(name)) if part == len(STAGES) else None
        result, printed = run_process(folder, part, options, Path(name))
    if result.get("is_unloadable"):
        raise Unloadable(f"No stage was run, as {PACKAGE} cannot be imported.\n{result['failure']}")
    notes = [f"Note: {text}" for text in result.get("notes", [])]
    if result["failure"] is None:
        written = [PROMPT + tokenizer.decode(result["written"])] if tokenizer else []
        return Verdict(part, True, "\n".join(written + notes))
    function, files = result.get("function"), files_of(part)
    lines = [f"Work on {function}, in {folder / files[function]}"] if function in files else []
    docs = folder / "docs" if (folder / "docs/guide").is_dir() else handout.DOCS
    lines += [result["failure"], *notes, f"Guide: {docs / 'guide' / guide_for(part, function)}"]
    lines += [f"Your code printed:\n{printed}"] if printed else []
    return Verdict(part, False, "\n".join(lines))


def run_process(folder: Path, part: Part, options: Options, scratch: Path) -> tuple[Any, str]:
    """What the runner reports, and what the student's code printed last."""
    limit = options.limit or (LIMIT if part in range(REQUIRED) else LONG_LIMIT)
    job = {"folder": str(folder.resolve()), "part": part, "limit": limit}
    (scratch / "job").write_text(json.dumps(job | {"only": options.only, "debug": options.debug}))
    flags = ["-B", "-P", "-u", "-X", "utf8"]
    command = [sys.executable, *flags, "-c", START, str(Path(__file__).parent), str(scratch)]
    result = {"failure": "Your code ended its process before the checks had finished."}
    with (scratch / "printed").open("w+b") as printed:
        unattended: Any = {"stdin": subprocess.DEVNULL, "stdout": printed, "stderr": printed}
        # Code that waits uses no processor time, so the clock has a much later limit too.
        patience = max(1, min(3 * limit + 30, 1e6, options.deadline - time.monotonic()))
        how = {} if options.debug else unattended | {"timeout": patience}
        try:
            subprocess.run(command, env=os.environ | ENVIRONMENT, **how)
        except subprocess.TimeoutExpired:
            result = {"failure": f"Stopped after {patience:.0f} seconds: is it waiting?"}
        printed.seek(max(printed.seek(0, os.SEEK_END) - MOST_SHOWN, 0))
        output = printed.read().decode(errors="replace").rstrip()
    if (scratch / "result").exists():
        result = json.loads((scratch / "result").read_bytes())
    return result, output


def published(model: str, prompt: str) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A published model; its settings and the prompt's ids; and its weights."""
    loaded = opening.load_generator(model, "cpu")
    about = {"config": dataclasses.asdict(loaded.model.config)}
    weights = {name: x.data for name, x in loaded.model.named_parameters()}
    return loaded, about | {"prompt": loaded.tokenizer.encode(prompt)}, weights


def hand_over(model: str, scratch: Path) -> Any:
    """Save a published model's weights, a prompt, and the tokens that it is known to write next."""
    loaded, about, weights = published(model, PROMPT)
    decoder = PromptDecoder(loaded.model, [about["prompt"]])
    count = min(20, loaded.model.config.max_positions - len(about["prompt"]))
    (expected,) = greedy(decoder, np.array([count]), Special(decoder.start, -1, ()))
    (scratch / "model.json").write_text(json.dumps(about | {"expected": expected}))
    np.savez(scratch / "weights.npz", **weights)
    return loaded.tokenizer


def for_gradescope(verdicts: list[Verdict], parts: Sequence[Part], why: str = "") -> dict[str, Any]:
    """One point a part. `why` is the reason that grading stopped, if it was not a failed stage."""
    reason = f"Not run: {why or 'an earlier stage failed.'}"
    rest = [Verdict(part, False, reason) for part in parts[len(verdicts) :]]
    tests = [verdict.as_test() for verdict in verdicts + rest]
    output = {"output": why, "output_format": "text"} if why else {}
    return {"score": sum(verdict.passed for verdict in verdicts), **output, "tests": tests}
