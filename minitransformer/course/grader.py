"""Running the stages. Each has a process of its own, with the student's package and not ours."""

import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..decoding.greedy import greedy
from ..decoding.prompts import PromptDecoder
from ..runs import loading
from ..support.errors import InputError
from ..support.tokens import Special
from .stages import PACKAGE, REQUIRED, STAGES, check_number, guide_for

GPT2 = "hf:openai-community/gpt2"
PROMPT = "The chain rule says that"
# Seconds. They are many times what a right answer needs, so that a busy machine changes no verdict.
LIMIT, LONG_LIMIT = 15, 180
MOST_SHOWN = 2000  # bytes of what the student's code printed
START = "import sys; sys.path.append(sys.argv.pop(1)); from checks.runner import main; main()"


class Verdict(NamedTuple):
    number: int
    passed: bool
    message: str

    @property
    def name(self) -> str:
        return f"stage {self.number}, {STAGES[self.number - 1].title}"

    def as_test(self) -> dict[str, Any]:
        """In Gradescope's format."""
        status = "passed" if self.passed else "failed"
        score = {"score": int(self.passed), "max_score": 1, "status": status}
        output = {"output": self.message, "output_format": "text", "visibility": "visible"}
        return {"name": self.name, "number": str(self.number), **score, **output}


def grade(folder: Path, last: int = REQUIRED, model: str = GPT2) -> Iterator[Verdict]:
    """Stages 1 to `last`, up to the first that fails."""
    if not (folder / PACKAGE).is_dir():
        raise InputError(f"{folder} has no {PACKAGE} folder; make one with: course start DIR")
    for number in range(1, check_number(last) + 1):
        yield (verdict := run_stage(folder, number, model))
        if not verdict.passed:
            return


def run_stage(folder: Path, number: int, model: str = GPT2) -> Verdict:
    limit = LIMIT if number < REQUIRED else LONG_LIMIT
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        loaded = hand_over(model, scratch) if number > REQUIRED else None
        arguments = map(str, (Path(__file__).parent, folder.resolve(), number, scratch, limit))
        with (scratch / "printed").open("w+b") as printed:
            subprocess.run(
                [sys.executable, "-B", "-P", "-X", "utf8", "-c", START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                env=os.environ | {"PYTHONHASHSEED": "0"},
            )
            printed.seek(max(printed.seek(0, os.SEEK_END) - MOST_SHOWN, 0))
            output = printed.read().decode(errors="replace").rstrip()
        result = read_result(scratch, limit)
    if result["failure"] is None:
        written = result.get("written")
        return Verdict(number, True, PROMPT + loaded.tokenizer.decode(written) if loaded else "")
    stage, function = STAGES[number - 1], result.get("function")
    places = (place.split() for place in stage.blanks)
    lines = [f"Work on {x}, in {folder / PACKAGE / file}" for file, x in places if x == function]
    lines += [result["failure"], f"Guide: docs/guide/{guide_for(stage, function)}"]
    lines += [f"Your code printed:\n{output}"] if output else []
    return Verdict(number, False, "\n".join(lines))


def read_result(scratch: Path, limit: int) -> dict[str, Any]:
    if (scratch / "result").exists():
        return dict(json.loads((scratch / "result").read_bytes()))
    stuck = scratch / "stuck"
    trace = stuck.read_text("utf-8", "replace") if stuck.exists() else ""
    if "Timeout" not in trace:
        return {"failure": "Your code ended its process before the checks had finished."}
    found = re.search(rf'File ".*?({PACKAGE}[/\\][^"]*)", line \d+ in (\S+)', trace)
    where = f" It was in {found[2]}, in {found[1]}." if found else ""
    return {"failure": f"Stopped after {limit} seconds: is there an endless loop?{where}"}


def hand_over(model: str, scratch: Path) -> Any:
    """Save a published model's weights, a prompt, and the tokens that it is known to write next."""
    loaded = loading.load_generator(model, "cpu")
    decoder = PromptDecoder(loaded.model, prompts := loaded.tokenizer.encode([PROMPT]))
    count = min(20, loaded.model.config.max_positions - len(prompts[0]))
    (expected,) = greedy(decoder, np.array([count]), Special(decoder.start, -1, ()))
    about = {"config": dataclasses.asdict(loaded.model.config), "prompt": prompts[0]}
    (scratch / "model.json").write_text(json.dumps(about | {"expected": expected}))
    weights = {name: x.data for name, x in loaded.model.named_parameters()}
    np.savez(scratch / "weights.npz", **weights)
    return loaded


def for_gradescope(verdicts: list[Verdict], last: int) -> dict[str, Any]:
    """One point a stage. The stages after a failure build on it, so they are not run."""
    later = range(len(verdicts) + 1, last + 1)
    rest = [Verdict(number, False, "Not run: an earlier stage failed.") for number in later]
    tests = [verdict.as_test() for verdict in verdicts + rest]
    return {"score": sum(verdict.passed for verdict in verdicts), "tests": tests}
