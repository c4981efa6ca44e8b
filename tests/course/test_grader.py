"""`course check`, with its real processes."""

import ast
import json
import re
import shlex
import zipfile

import pytest

from minitransformer.course import grader, skeleton
from minitransformer.course.stages import PACKAGE, REQUIRED, STAGES

from ..helpers import ROOT, command, refusal, run, spawn
from .answers import PLACES, edit, sections


def answer_differently(folder):
    answers = dict(sections("other_answer.txt"))
    assert list(answers) == list(PLACES)
    for symbol, body in answers.items():
        edit(folder, symbol, body)


def test_another_solution_passes_with_no_formulas_and_runs_published_weights(
    tmp_path, published, capsys
):
    folder = tmp_path / "my $work"
    assert run("course", "start", folder, "--no-formulas") == 0
    answer_differently(folder)
    assert run("course", "check", folder, "--stage", 13, "--model", published) == 0
    out = capsys.readouterr().out
    commands = [shlex.split(x) for x in re.findall("See it run: minitransformer (.*)", out)]
    assert out.count(": passed") == len(commands) == 13
    assert commands[5] == ["course", "show", str(folder), "--stage", "6"]
    assert "The best way" in spawn(command(*commands[-1]), text=True).stdout


# How an answer spells these in the folders of earlier releases.
RENAMED = {
    "mask.bias(scores)": "mask.bias(slice(0, queries), slice(0, keys), scores)",
    "target.dense(logits)": "-target.subtracted_from(np.zeros_like(logits))",
}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_half_finished_folder_of_each_release_is_graded_to_the_end(tmp_path, published, version):
    zipfile.ZipFile(ROOT / f"tests/saved/course-{version}.zip").extractall(folder := tmp_path / "w")
    *passed, failed = grader.grade(folder, range(1, REQUIRED + 1))
    assert len(passed) == 8 and "causal_mask is not written yet" in failed.message
    assert f"Guide: {ROOT / 'docs/guide/6-attention.md'}" in failed.message  # it has no copy
    for symbol, (_, file) in PLACES.items():
        then, now = (
            skeleton.find((root / file).read_text("utf-8"), symbol)
            for root in (folder / PACKAGE, skeleton.SOURCE)
        )
        assert ast.unparse(then.args).replace("'", "") == ast.unparse(now.args).replace("'", "")
    answer_differently(folder)
    rules = folder / PACKAGE / "nn/rules.py"
    for now, then in RENAMED.items():
        rules.write_text(rules.read_text("utf-8").replace(now, then), "utf-8")
    verdicts = grader.grade(folder, range(9, 14), grader.Options(model=str(published)))
    assert [verdict.passed for verdict in verdicts] == [True] * 5


def test_a_wrong_answer_in_a_zipped_submission_is_shown_in_gradescopes_format(tmp_path, capsys):
    assert run("course", "start", tmp_path / "work", "--stage", 4) == 0
    (tmp_path / "__MACOSX/work" / PACKAGE).mkdir(parents=True)
    edit(tmp_path / "work", "add", "print('fine')\nreturn x + y, lambda grad: (grad, grad)")
    edit(tmp_path / "work", "multiply", "print('mine')\nreturn x * y, lambda grad: (y, x)")
    assert run("course", "check", tmp_path, "--json") == 1
    results = json.loads(capsys.readouterr().out)
    assert results["score"] == 1 and [x["score"] for x in results["tests"]] == [1] + [0] * 11
    output = results["tests"][1]["output"]
    for part in ("Work on multiply", "multiply([", "expected: [", "yours:    [", "Hint:", "mine"):
        assert part in output
    assert "fine" not in output
    assert [x["status"] for x in results["tests"][:3]] == ["passed", "failed", "failed"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "no mytransformer folder"),
        (["--stage", 99], "from 1 to 13"),
        (["--only", "sofmax"], "the nearest is 'softmax'"),
    ],
)
def test_whatever_stops_the_grading_is_in_the_json(tmp_path, capsys, flags, reason):
    assert reason in refusal(capsys, "course", "check", tmp_path, *flags)
    assert run("course", "check", tmp_path, "--json", *flags) == 1
    results = json.loads(capsys.readouterr().out)
    assert results["score"] == 0 and reason in results["output"]


def test_only_the_named_folder_is_graded(tmp_path, monkeypatch, capsys):
    skeleton.write(tmp_path / "blank")
    skeleton.write_solution(tmp_path / "answers")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "answers"))
    monkeypatch.chdir(tmp_path / "answers")
    assert run("course", "check", tmp_path / "blank") == 1
    out = capsys.readouterr().out
    assert "newest_first is not written" in out and f"blank/docs/guide/{STAGES[0].guide}" in out
    assert "no bpe.py" in refusal(capsys, "course", "check", tmp_path / "blank", "--project", "bpe")
    assert "choose one" in refusal(capsys, "course", "check", tmp_path)


def test_a_file_that_cannot_be_imported_is_no_stages_fault(tmp_path, capsys):
    skeleton.write(tmp_path, 10)
    edit(tmp_path, "Layer.residual", "return (")
    assert run("course", "check", tmp_path, "--stage", 4) == 1
    out = capsys.readouterr().out
    assert re.search(r"blocks.py, line \d+, is not valid Python", out)
    assert "stage 1" not in out and "chain-rule" not in out


def test_one_function_is_checked_alone_and_points_to_its_own_section(tmp_path, capsys):
    skeleton.write(tmp_path, 4)
    edit(tmp_path, "getitem", "print('first', 'x' * 9000, 'last')")
    assert run("course", "check", tmp_path, "--only", "getitem") == 1
    out = capsys.readouterr().out
    assert "2-tensors.md#indexing" in out and out.endswith("last\n") and "first" not in out
    assert run("course", "check", tmp_path, "--only", "tanh") == 0
    assert capsys.readouterr().out == "stage 2, elementwise rules, only tanh: passed\n"


def test_debugging_stops_at_a_breakpoint_and_at_an_error(tmp_path):
    skeleton.write(tmp_path, 2)
    edit(tmp_path, "exp", "mine = 41\nbreakpoint()\nmine = 98\nreturn 1 / 0")
    argv = command("course", "check", tmp_path, "--only", "exp")
    out = spawn([*argv, "--debug"], input="p mine + 1\nc\np mine + 1\nq\n", text=True).stdout
    assert re.findall(r"\(Pdb\) (\d+)", out) == ["42", "99"] and "FAILED" in out
    assert "breakpoint() was skipped; to stop, add --debug" in spawn(argv, text=True).stdout


def test_the_limit_counts_processor_time(tmp_path, capsys):
    skeleton.write(tmp_path, 12)
    waits = "import time\ntime.sleep(3.5 * (length is 7 and alpha == 2))\n"
    edit(tmp_path, "length_penalty", waits + "return ((offset + length) / (offset + 1)) ** alpha")
    assert run("course", "check", tmp_path, "--only", "length_penalty", "--time-limit", 3) == 0
    edit(tmp_path, "greedy", "while True: pass")
    assert run("course", "check", tmp_path, "--only", "greedy", "--time-limit", 2) == 1
    assert re.search("Work on greedy(?s:.*)endless loop(?s:.*)while True", capsys.readouterr().out)
    assert "positive" in refusal(capsys, "course", "check", tmp_path, "--time-limit", "nan")


def test_the_function_that_took_the_time_is_named_and_a_project_may_import_explain(tmp_path):
    skeleton.write_solution(tmp_path)
    right = "from minitransformer import explain\n" + (tmp_path / "bpe.py").read_text("utf-8")
    (tmp_path / "bpe.py").write_text(right, "utf-8")
    assert grader.run_part(tmp_path, "bpe", grader.Options("decode")).passed
    slow = right.replace("    made = {", "    while len(text) > 99_999: pass\n    made = {")
    (tmp_path / "bpe.py").write_text(slow, "utf-8")
    verdict = grader.run_part(tmp_path, "bpe", grader.Options("encode", limit=3))
    assert re.search(r"Work on encode(?s:.*)of them in encode(?s:.*)encode\(1 MB", verdict.message)


def test_gradescope_has_each_result_at_once_and_code_that_waits_is_stopped(tmp_path, monkeypatch):
    skeleton.write(tmp_path, 2)
    results, seen = tmp_path / "results.json", tmp_path / "seen.json"
    copies = f"shutil.copy({str(results)!r}, {str(seen)!r})"
    edit(tmp_path, "add", f"import shutil, time\n{copies}\ntime.sleep(999)")
    monkeypatch.setattr(grader, "GRADESCOPE", 8)
    assert run("course", "check", tmp_path, "--gradescope", results) == 1
    meanwhile, at_last = (json.loads(path.read_text()) for path in (seen, results))
    assert meanwhile["score"] == at_last["score"] == 1 and "stopped" in meanwhile["output"]
    assert "is it waiting" in at_last["tests"][1]["output"] and "output" not in at_last


def test_the_last_stage_runs_the_students_own_code(tmp_path, published):
    skeleton.write(tmp_path / "work", len(STAGES))
    edit(tmp_path / "work", "Layer.feed_forward", "return x * 0")
    verdict = grader.run_part(tmp_path / "work", len(STAGES), grader.Options(model=str(published)))
    assert not verdict.passed and "the tokens after" in verdict.message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 1 / 0", r"ZeroDivisionError(?s:.*)The call was(?s:.*)return 1 / 0"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "ended its process"),
        ("from minitransformer import explain, nn", "imports minitransformer.nn, which"),
        ("hog = [bytearray(100 << 20) for _ in range(7)]", "MemoryError"),
        ("import pdb; pdb.set_trace()", "add --debug"),
    ],
)
def test_broken_code_fails_its_stage_with_a_clear_message(tmp_path, body, message):
    skeleton.write(tmp_path)
    edit(tmp_path, "newest_first", body)
    verdict = grader.run_part(tmp_path, 1)
    assert not verdict.passed and re.search(message, verdict.message)
