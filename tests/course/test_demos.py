import re

import pytest

from minitransformer.course import skeleton
from minitransformer.course.demos import projects
from minitransformer.course.stages import REQUIRED

from ..helpers import refusal, run
from .answers import PLACES, answer, swap

SEEN = {
    1: r"\* its derivative\n.*stage-1.html",
    2: r"\* your fit",
    3: r"\* your fit",
    4: "██████████████████",
    5: r"(right, to within.*\n.*){3}WRONG: input 1",
    6: r"step 1000: (9\d|100)% right",
    7: r"step 1000: (9\d|100)% right",
    8: r"0.00 \|\*{64}",
    9: r"step 220\n.* {14}██\n",
    10: r"\* the loss",
    11: r"0.\d\d \| +\*+\n",
    12: r"(?m)^(\d \d \d \d \d)  ->  \1$",
}


@pytest.fixture
def folder(solution, monkeypatch):
    monkeypatch.setattr(projects, "STEPS", 3)
    return solution.__path__[0]


@pytest.mark.parametrize("number", range(1, REQUIRED + 1))
def test_a_stages_demo_needs_nothing_from_later_ones(folder, monkeypatch, capsys, number):
    later = skeleton.sources(number + 1)
    for symbol, (stage, file) in PLACES.items():
        if stage > number:
            swap(monkeypatch, symbol, later[file])
    assert run("course", "show", f"{folder}/..", "--stage", number) == 0
    assert re.search(SEEN[number], capsys.readouterr().out)

    for symbol, (stage, _) in PLACES.items():
        if stage == number:
            answer(monkeypatch, symbol, "raise NotImplementedError")
    assert run("course", "show", f"{folder}/..", "--stage", number) == 1
    assert "is not written yet" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["bpe", "gpt", "sampling"])
def test_a_projects_demo_learns_the_given_text(folder, tmp_path, capsys, name):
    (text := tmp_path / "text").write_text("жук \x1b[2J ёж\n" * 200, "utf-8")
    assert run("course", "show", f"{folder}/..", "--project", name, "--text", text) == 0
    assert "ж" in (out := capsys.readouterr().out) and "\x1b" not in out
    text.write_text("short")
    assert "1,000" in refusal(
        capsys, "course", "show", f"{folder}/..", "--project", name, "--text", text
    )


def test_the_loops_demo_runs_the_students_loop(folder, capsys):
    assert run("course", "show", f"{folder}/..", "--project", "loop") == 0
    assert re.search(r"losses: \d\.\d\d\n(.* -> .*\n){8}", capsys.readouterr().out)
