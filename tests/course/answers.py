"""Putting an answer in a student's folder, or in their package once it is imported."""

import ast
import contextlib
import inspect
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from minitransformer.course import skeleton
from minitransformer.course.checks import runner
from minitransformer.course.checks.tools import Now
from minitransformer.course.stages import PACKAGE, PROJECTS, STAGES

PLACES = {
    place.split()[1]: (number, place.split()[0])
    for number, stage in enumerate(STAGES, 1)
    for place in stage.blanks
}


def edit(folder, symbol, body):
    path = folder / PACKAGE / PLACES[symbol][1]
    path.write_text(skeleton.with_body(path.read_text("utf-8"), symbol, body + "\n"), "utf-8")


def sections(name):
    """The heading and the text of each part of a file of answers."""
    text = Path(__file__).with_name(name).read_text("utf-8")
    parts = re.split(r"^## (.*)\n", text, flags=re.M)
    return list(zip(parts[1::2], map(str.rstrip, parts[2::2]), strict=True))


@contextlib.contextmanager
def imported(folder):
    """The package, imported here, so that hundreds of answers need no process each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            yield runner.load(folder)
        finally:
            for name in [x for x in sys.modules if x.partition(".")[0] in (PACKAGE, *PROJECTS)]:
                del sys.modules[name]


def swap(monkeypatch, symbol, source):
    """Give the function, as imported, the body that it has in `source`."""
    function = module = sys.modules[f"{PACKAGE}.{PLACES[symbol][1][:-3].replace('/', '.')}"]
    for name in symbol.split("."):
        function = getattr(function, name)
    node, namespace = skeleton.find(source, symbol), dict(vars(module))
    node.decorator_list = []
    exec(compile(ast.Module([node], []), module.__file__, "exec"), namespace)
    monkeypatch.setattr(inspect.unwrap(function), "__code__", namespace[node.name].__code__)


def answer(monkeypatch, symbol, body):
    source = (skeleton.SOURCE / PLACES[symbol][1]).read_text("utf-8")
    swap(monkeypatch, symbol, skeleton.with_body(source, symbol, body + "\n"))


def failure(package, part, only=None):
    """The function that the grader blames, and its message; or None."""
    Now.notes = ()
    try:
        with np.errstate(all="ignore"):
            runner.run(package, part, only)
    except Exception as error:
        return Now.function, runner.explained(error, Path(package.__file__).parents[1])
    return None
