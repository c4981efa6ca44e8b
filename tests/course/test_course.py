import ast
import importlib
import inspect
import json
import re
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

from minitransformer.course import grader, skeleton
from minitransformer.course.checks import runner
from minitransformer.course.stages import PACKAGE, REQUIRED, STAGES, guide_for

from ..helpers import ROOT, refusal, run
from ..published_models import make
from .wrong_answers import WRONG

PLACES = {
    place.split()[1]: (number, place.split()[0])
    for number, stage in enumerate(STAGES, 1)
    for place in stage.blanks
}


def edit(folder, symbol, body):
    path = folder / PACKAGE / PLACES[symbol][1]
    path.write_text(skeleton.with_body(path.read_text("utf-8"), symbol, body + "\n"), "utf-8")


@pytest.fixture(scope="module")
def solution(tmp_path_factory):
    """The filled-in package, imported here, so that a hundred answers need no process each."""
    skeleton.write(folder := tmp_path_factory.mktemp("solution"), len(STAGES))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        for name in ("greedy", "beam", "cache"):
            importlib.import_module(f"{PACKAGE}.decoding.{name}")
        yield sys.modules[PACKAGE]
    for name in [name for name in sys.modules if name.partition(".")[0] == PACKAGE]:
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


@pytest.mark.parametrize("symbol", PLACES)
def test_each_wrong_answer_is_caught_at_its_own_stage_and_function(solution, monkeypatch, symbol):
    (number, file), missed = PLACES[symbol], []
    source = (skeleton.SOURCE / file).read_text("utf-8")
    node, lines = skeleton.find(source, symbol), source.splitlines(keepends=True)
    body = "".join(lines[node.body[bool(ast.get_docstring(node))].lineno - 1 : node.end_lineno])
    for right, wrong in WRONG[symbol]:
        assert right in body
        changed = textwrap.dedent(body.replace(right, wrong))
        swap(monkeypatch, symbol, skeleton.with_body(source, symbol, changed))
        if runner.run(solution, number).get("function") != symbol:
            missed.append(wrong)
    assert not missed


@pytest.mark.parametrize("number", range(1, REQUIRED))
def test_a_stage_needs_nothing_from_later_ones(solution, monkeypatch, number):
    later = skeleton.sources(number + 1)
    for symbol, (stage, file) in PLACES.items():
        if stage > number:
            swap(monkeypatch, symbol, later[file])
    assert runner.run(solution, number) == {"failure": None}
    assert "is not written yet" in runner.run(solution, number + 1)["failure"]


@pytest.fixture
def published(tmp_path):
    make(tmp_path / "gpt2", "gpt2")
    tokenizer = grader.loading.published.Pieces.learn(grader.PROMPT * 9, 260)
    (tmp_path / "gpt2/tokenizer.json").write_text(tokenizer.to_json(), "utf-8")
    return tmp_path / "gpt2"


def test_the_solution_passes_and_runs_published_weights(tmp_path, published, capsys):
    assert run("course", "solution", tmp_path / "work") == 0
    assert run("course", "check", tmp_path / "work", "--stage", 13, "--model", published) == 0
    assert capsys.readouterr().out.count(": passed") == 13


def answer_differently(folder):
    parts = re.split(
        r"^## (\S+)\n", Path(__file__).with_name("other_answer.txt").read_text("utf-8"), flags=re.M
    )
    assert parts[1::2] == list(PLACES)
    for symbol, body in zip(parts[1::2], parts[2::2], strict=True):
        edit(folder, symbol, body.rstrip())


def test_a_differently_written_answer_passes(tmp_path):
    skeleton.write(tmp_path)
    answer_differently(tmp_path)
    assert [verdict.message for verdict in grader.grade(tmp_path)] == [""] * REQUIRED


def test_a_half_finished_folder_of_the_first_release_is_graded_to_the_end(tmp_path, published):
    zipfile.ZipFile(ROOT / "tests/saved/course-1.zip").extractall(folder := tmp_path / "work")
    *passed, failed = grader.grade(folder)
    assert len(passed) == 8 and "causal_mask is not written yet" in failed.message
    for symbol, (_, file) in PLACES.items():
        then, now = (
            skeleton.find((root / file).read_text("utf-8"), symbol)
            for root in (folder / PACKAGE, skeleton.SOURCE)
        )
        assert ast.unparse(then.args) == ast.unparse(now.args).replace("'", "")
    answer_differently(folder)
    assert all(grader.run_stage(folder, number, str(published)).passed for number in range(9, 14))


def test_the_blank_names_what_to_write_and_keeps_signatures_and_docstrings(tmp_path, capsys):
    assert run("course", "start", tmp_path) == 0
    assert run("course", "check", tmp_path) == 1
    out = capsys.readouterr().out
    assert "newest_first, in " in out and "graph.py" in out and STAGES[0].guide in out
    for symbol, (_, file) in PLACES.items():
        blank, real = (
            skeleton.find((root / file).read_text("utf-8"), symbol)
            for root in (tmp_path / PACKAGE, skeleton.SOURCE)
        )
        assert (ast.dump(blank.args), ast.get_docstring(blank)) == (
            ast.dump(real.args),
            ast.get_docstring(real),
        )
        assert isinstance(blank.body[-1], ast.Raise) and len(blank.body) <= 2


def test_a_wrong_answer_is_shown_with_a_hint_in_gradescopes_format(tmp_path, capsys):
    assert run("course", "start", tmp_path, "--stage", 4) == 0
    edit(tmp_path, "multiply", "print('mine')\nreturn x * y, lambda grad: (y, x)")
    assert run("course", "check", tmp_path, "--json") == 1
    results = json.loads(capsys.readouterr().out)
    assert results["score"] == 1 and [x["score"] for x in results["tests"]] == [1] + [0] * 11
    for part in ("Work on multiply", "multiply([", "expected: [", "yours:    [", "Hint:", "mine"):
        assert part in results["tests"][1]["output"]
    assert [x["status"] for x in results["tests"][:3]] == ["passed", "failed", "failed"]
    assert run("course", "check", tmp_path, "--stage", 1) == 0


def test_a_failure_points_to_its_own_section_and_shows_only_the_last_output(tmp_path):
    skeleton.write(tmp_path, 5)
    edit(tmp_path, "getitem", "print('first', 'x' * 9000, 'last')")
    message = grader.run_stage(tmp_path, 4).message
    assert "2-tensors.md#indexing" in message
    assert message.endswith("last") and "first" not in message


def test_a_new_repository_gets_the_blanks_from_its_stage_on_with_their_notes(tmp_path):
    (tmp_path / ".git").mkdir()
    skeleton.write(tmp_path, 2)
    text = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*.py"))
    assert '"stage 1: ' not in text and '"stage 2: add"' in text
    assert "# Head h has features" in text


def test_the_last_stage_runs_the_students_own_code(tmp_path, published):
    skeleton.write(tmp_path / "work", len(STAGES))
    edit(tmp_path / "work", "Layer.feed_forward", "return x * 0")
    verdict = grader.run_stage(tmp_path / "work", len(STAGES), str(published))
    assert not verdict.passed and "the tokens after" in verdict.message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return (", r"graph.py, line \d+, is not valid Python"),
        ("return 1 / 0", r"ZeroDivisionError(?s:.*)return 1 / 0"),
        ("while True: pass", "endless loop.*newest_first"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "ended its process"),
        ("pass", "`return` missing"),
        ("import minitransformer", "ModuleNotFoundError"),
    ],
)
def test_broken_code_fails_its_stage_with_a_clear_message(tmp_path, monkeypatch, body, message):
    monkeypatch.setattr(grader, "LIMIT", 4 if "while" in body else grader.LIMIT)
    skeleton.write(tmp_path)
    edit(tmp_path, "newest_first", body)
    (verdict,) = grader.grade(tmp_path)
    assert not verdict.passed and re.search(message, verdict.message)


def test_work_is_never_replaced_and_mistakes_are_named(tmp_path, capsys):
    assert "no mytransformer folder" in refusal(capsys, "course", "check", tmp_path)
    assert "from 1 to 13" in refusal(capsys, "course", "start", tmp_path, "--stage", 0)
    (tmp_path / "README.md").write_text("mine")
    for action in ("start", "solution"):
        assert "never replaced" in refusal(capsys, "course", action, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("stage", STAGES, ids=lambda stage: stage.guide)
def test_a_stage_names_a_section_of_the_guide(stage):
    for symbol in (None, *(place.split()[1] for place in stage.blanks)):
        page, anchor = guide_for(stage, symbol).split("#")
        titles = re.findall(r"^## (.*)", (ROOT / "docs/guide" / page).read_text("utf-8"), re.M)
        assert anchor in [title.lower().replace(" ", "-") for title in titles]
