"""What a student is given, and what a teacher uploads."""

import ast
import json
import re
import sys
import zipfile

import numpy as np
import pytest

import minitransformer as ours
from docs import refresh
from minitransformer.course import skeleton
from minitransformer.course.stages import PACKAGE, PROJECTS, STAGES, files_of, guide_for

from ..helpers import ROOT, refusal, run, spawn
from .answers import PLACES, imported


def all_of(folder):
    paths = [*folder.rglob("*.py"), *folder.rglob("*.md")]
    return "".join(path.read_text("utf-8") for path in paths)


def test_the_blanks_keep_their_signatures_and_docstrings(tmp_path):
    assert run("course", "start", tmp_path) == 0
    for symbol, (_, file) in PLACES.items():
        blank, real = (
            skeleton.find((root / file).read_text("utf-8"), symbol)
            for root in (tmp_path / PACKAGE, skeleton.SOURCE)
        )
        assert ast.dump(blank.args) == ast.dump(real.args)
        assert ast.get_docstring(blank) == ast.get_docstring(real)
        assert isinstance(blank.body[-1], ast.Raise) and len(blank.body) <= 2
    assert "an answer to stage" not in all_of(tmp_path) and "def matmul" in all_of(tmp_path)
    assert "def matmul" not in all_of(tmp_path / "docs")


def test_a_new_repository_gets_the_blanks_from_its_stage_on_with_their_notes(tmp_path):
    (tmp_path / ".git").mkdir()
    skeleton.write(tmp_path, 2)
    text = all_of(tmp_path)
    assert '"stage 1: ' not in text and '"stage 2: add"' in text and "# Head h has features" in text


def test_no_formulas_leaves_the_derivations_out(tmp_path):
    assert run("course", "start", tmp_path / "usual") == 0
    assert run("course", "start", tmp_path / "hard", "--no-formulas") == 0
    usual, hard = all_of(tmp_path / "usual"), all_of(tmp_path / "hard")
    in_code = (
        "dx = grad·yᵀ",
        "dW = dyᵀ·x",
        "dx = p·(dp",
        "dn * n",
        "p_minus_t",
        "mean(dn·n)",
        "dlogits",
    )
    in_guide = r"GY^\top", r"\bar W = ", r"\bar x_j = ", r"\bar z_j = ", r"\bar Q = "
    for formula in (*in_code, "dQ = dS·K", *in_guide):
        assert formula in usual and formula not in hard, formula
    assert "(p * grad).sum" not in usual and "top_p * totals" not in usual


def test_with_no_formulas_the_engine_derives_the_given_rules(tmp_path):
    skeleton.write(tmp_path, len(STAGES), formulas=False)
    x, ids = np.random.default_rng(0).normal(size=(3, 4)), [1, -100, 3]

    def loss(mt, x):
        F = mt.nn.functional
        return F.cross_entropy(F.rms_norm(x, x[0]), ids, label_smoothing=0.1)

    with imported(tmp_path) as theirs:
        loss(theirs, leaf := theirs.tensor(x, requires_grad=True)).backward()
        curvature = theirs.hessian(lambda x: loss(theirs, x))(x)
    np.testing.assert_allclose(leaf.grad, ours.grad(lambda x: loss(ours, x))(x), atol=1e-12)
    np.testing.assert_allclose(curvature, ours.hessian(lambda x: loss(ours, x))(x), atol=1e-12)


def test_the_folder_mentions_no_file_and_no_name_that_it_lacks(tmp_path):
    skeleton.write(tmp_path)
    has = [path.as_posix() for path in tmp_path.rglob("*")] + [f"/{x}.py" for x in PROJECTS]
    named = set(re.findall(r"[\w/-]*\w\.(?:py|md|cu|ipynb|toml)\b", all_of(tmp_path)))
    assert not [x for x in named if not any(path.endswith("/" + x.lstrip("/")) for path in has)]
    with imported(tmp_path) as package:
        names = set(re.findall(r"\bmt\.(\w+)", all_of(tmp_path / "docs")))
        assert "grad" in names and not names - set(dir(package))


def test_only_the_solution_answers_the_written_questions(tmp_path):
    skeleton.write_solution(tmp_path / "solution")
    skeleton.write(tmp_path / "work")
    assert not list((tmp_path / "work").rglob("answers.md"))
    chapters = re.findall(
        r"## Questions\n(.*?)\n(?:## |Next)", all_of(tmp_path / "work"), re.DOTALL
    )
    for text in ("".join(chapters), (tmp_path / "solution/answers.md").read_text("utf-8")):
        assert len(re.findall(r"^[123]\. ", text, re.MULTILINE)) == 33


def test_the_students_guide_has_no_dead_link(tmp_path):
    skeleton.write_solution(tmp_path)
    pages = sorted(tmp_path.rglob("*.md"))
    for page in pages:
        text = refresh.BLOCK.sub("", page.read_text("utf-8"))
        for target in re.findall(r"\]\((?!http)([^)#]+)", text):
            assert (page.parent / target).exists(), (page, target)


def test_a_chapter_needs_only_the_stages_that_the_guide_says(tmp_path):
    front = (ROOT / "docs/guide/README.md").read_text("utf-8")
    rows = re.findall(r"^\| \[.*?\]\((\S+)\).* 1 to (\d+) \|$", front, re.MULTILINE)
    assert len(rows) == 11
    for name, last in rows[:7] + rows[8:]:  # chapter 8 trains for too long
        skeleton.write(folder := tmp_path / name, int(last) + 1)
        page, names = folder / "docs/guide" / name, {}
        with imported(folder) as package:
            assert refresh.refreshed(page, names) == page.read_text("utf-8")
            assert names["mt"] is package


def test_a_project_is_added_to_a_folder_of_the_first_release_with_its_specification(tmp_path):
    zipfile.ZipFile(ROOT / "tests/saved/course-1.zip").extractall(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    assert run("course", "start", tmp_path, "--project", "gpt") == 0
    (cited,) = re.findall(r"docs/\S+", (tmp_path / "gpt.py").read_text("utf-8"))
    assert (tmp_path / cited).is_file() and all(x.read_bytes() == before[x] for x in before)


def test_work_is_never_replaced(tmp_path, capsys):
    assert "from 1 to 13" in refusal(capsys, "course", "start", tmp_path, "--stage", 0)
    assert run("course", "start", tmp_path / "new", "--project", "bpe") == 0
    assert "never replaced" in refusal(capsys, "course", "start", tmp_path / "new", "--project=bpe")
    (tmp_path / "README.md").write_text("mine")
    for action in (["start"], ["solution"], ["start", "--project", "bpe"]):
        assert "never replaced" in refusal(capsys, "course", *action, tmp_path)
    assert [path.read_text() for path in tmp_path.glob("*.*")] == ["mine"]


@pytest.mark.parametrize("part", [*range(1, len(STAGES) + 1), *PROJECTS])
def test_a_part_names_a_section_of_the_guide(part):
    for symbol in (None, *files_of(part)):
        page, _, anchor = guide_for(part, symbol).partition("#")
        titles = re.findall(r"^## (.*)", (ROOT / "docs/guide" / page).read_text("utf-8"), re.M)
        if anchor:
            assert anchor in [title.lower().replace(" ", "-") for title in titles]
        elif symbol:
            assert any(title.startswith(f"`{symbol}(") for title in titles)


@pytest.mark.skipif(sys.platform == "win32", reason="Gradescope's scripts are for Linux")
def test_the_autograder_grades_with_its_own_copy_of_the_package(tmp_path, capsys):
    """.ci/autograder runs its set-up too, which installs packages."""
    assert ".zip" in refusal(capsys, "course", "autograder", "--out", tmp_path / "a.tar")
    assert run("course", "autograder", "--out", tmp_path / "a.zip", "--stage", 13) == 0
    assert "768 MB" in capsys.readouterr().err
    assert b"tokenizers" in zipfile.ZipFile(tmp_path / "a.zip").read("requirements.txt")
    assert run("course", "autograder", "--out", tmp_path / "a.zip", "--project", "bpe") == 0
    zipfile.ZipFile(tmp_path / "a.zip").extractall(source := tmp_path / "source")
    (python := source / "venv/bin/python").parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    run("course", "start", tmp_path / "submission", "--project", "bpe")
    assert spawn(["bash", source / "run_autograder"]).returncode == 0
    (test,) = json.loads((tmp_path / "results/results.json").read_text())["tests"]
    assert (test["name"], test["score"]) == ("project bpe", 0)
    assert "learn is not written yet" in test["output"]
