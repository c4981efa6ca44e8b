"""What `course show` runs. Each demo needs only the student's code up to its own stage."""

import importlib
import sys
from pathlib import Path

from ...data.running_text import read_text
from ...support.errors import InputError
from ..checks import runner
from ..checks.projects.english import english
from ..stages import STAGES, Part
from . import projects, stages


def show(folder: Path, part: Part, text_file: str | None, model: str) -> int:
    if text_file and part not in ("bpe", "gpt", "sampling"):
        raise InputError("--text is for the projects bpe, gpt and sampling")
    text = read_text([text_file]) if text_file else english()
    if len(text) < 1000:
        raise InputError(f"{text_file} has {len(text)} characters, and at least 1,000 are needed")
    folder, sys.dont_write_bytecode = folder.resolve(), True
    try:
        mt = runner.load(folder)
        mt.manual_seed(0)
        if isinstance(part, str):
            getattr(projects, part)(mt, importlib.import_module(part), text)
        elif part == len(STAGES):
            stages.a_published_model(mt, model)
        else:
            stages.IN_ORDER[part - 1](mt)
    except (InputError, OSError):
        raise
    except Exception as error:
        print(runner.explained(error, folder))
        print("To find the fault, run: minitransformer course check")
        return 1
    return 0
