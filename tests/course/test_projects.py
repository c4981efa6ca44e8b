"""The projects' checks pass right programs, and fail wrong ones."""

import re
import sys
from pathlib import Path

import pytest

from minitransformer.course.stages import PROJECTS

from .answers import failure, sections

# Each answer is the solution, with some text replaced. After "=>" is what the grader must say.
EDIT = re.compile(r"<<<<\n(.*?)\n====\n(.*?)\n>>>>", re.DOTALL)
ANSWERS = [(*heading.split(maxsplit=2), body) for heading, body in sections("project_answers.txt")]
ANSWERS.append(("right", "loop:", "the solution", ""))


@pytest.mark.parametrize(("kind", "name", "why", "edits"), ANSWERS, ids=[x[1] for x in ANSWERS])
def test_a_program_gets_its_verdict(solution, tmp_path, monkeypatch, kind, name, why, edits):
    name = name.rstrip(":")
    source = (Path(solution.__file__).parents[1] / f"{name}.py").read_text("utf-8")
    for old, new in EDIT.findall(edits):
        assert source.count(old) == 1
        source = source.replace(old, new)
    (tmp_path / f"{name}.py").write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    sys.modules.pop(name, None)
    found = failure(solution, name)
    assert bool(found) == (kind == "wrong"), (why, found)
    assert not found or (found[0] in PROJECTS[name] and why.partition(" => ")[2] in found[1])
