"""The docs cannot go stale: their Python runs, and what they quote is what is there."""

import json
import re
import shlex

import numpy as np
import pytest

import minitransformer as mt
from docs import notebook, refresh
from minitransformer import cli, explain
from minitransformer.course.stages import STAGES
from minitransformer.runs import settings

from .helpers import ROOT

each_page = pytest.mark.parametrize("page", refresh.PAGES, ids=lambda page: page.name)


def rms(x):
    return np.sqrt((x * x).mean(-1, keepdims=True))


def central(f, x):
    return (f(x + 1e-6) - f(x - 1e-6)) / 2e-6


def behind(n):
    return np.arange(n)[:, None] - np.arange(n)


def keeps_its_gradient(weights, lr):
    for w in weights:
        w.data -= lr * w.grad


def draws(logits, rng):
    return rng.choice(len(logits), p=np.exp(logits) / np.exp(logits).sum())


def copies_unreversed(size):
    digits = np.random.default_rng(size).integers(4, 14, (size, 5))
    return digits, np.insert(digits, 0, 1, axis=1), np.insert(digits, 5, 2, axis=1)


# Likely wrong answers to each chapter's exercise, made from the page's own names.
WRONG = {
    "1": lambda page: [
        lambda x, f=f: page["Value"](
            np.tanh(x.data), (x,), lambda g: (f(g, np.tanh(x.data), x.data),)
        )
        for f in (lambda g, y, x: 1 - y * y, lambda g, y, x: g * (1 - x * x))
    ],
    "2": lambda page: [
        mt.op(lambda x: (x, lambda g: (g,))),
        mt.op(lambda x: (np.cumsum(x[::-1]), lambda g: (np.cumsum(g[::-1]),))),
        mt.op(lambda x: (np.cumsum(x), lambda g: (np.cumsum(g)[::-1],))),
    ],
    "3": lambda page: [
        lambda f, x, slope: not abs(slope - central(f, x)) > 1e-5 * abs(slope),
        lambda f, x, slope: abs(slope - central(f, x)) <= 1e-4,
    ],
    "7": lambda page: [
        lambda ids: page["table"](ids) + np.linspace(0, 1, ids.shape[1])[:, None] * np.arange(8),
        lambda ids: page["table"](ids) + mt.nn.sinusoidal_positions(len(ids), 8)[:, None],
    ],
    "11": lambda page: [lambda f, x, v: mt.grad(lambda x: mt.grad(f)(x).sum())(x) * v],
    "4": lambda page: [keeps_its_gradient],
    "5": lambda page: [
        mt.op(lambda x: (x, lambda g: (g,))),
        lambda x: x / np.sqrt((x * x).mean()),
        mt.op(lambda x: (x / rms(x), lambda g: (g * (1 - (x / rms(x)) ** 2 / 4) / rms(x),))),
    ],
    "6": lambda page: [
        lambda n: (behind(n) >= 1) & (behind(n) <= 2),
        lambda n: (behind(n) >= 0) & (behind(n) < 2),
        lambda n: abs(behind(n)) <= 2,
        lambda n: ((behind(n) >= 0) & (behind(n) <= 2)) * 1.0,
    ],
    "8": lambda page: [copies_unreversed],
    "9": lambda page: [
        lambda z, k, t, rng: draws(z / t, rng),
        lambda z, k, t, rng: draws(np.where(z >= np.sort(z)[-k], z * t, -np.inf), rng),
        lambda z, k, t, rng: draws(np.sort(z)[::-1][:k] / t, rng),
    ],
    "10": lambda page: [lambda lines: np.exp(-np.mean([x.mean() for x in lines]))],
}


@each_page
def test_a_page_is_up_to_date_and_its_exercise_rejects_wrong_answers(page):
    text, names = page.read_text("utf-8"), {}
    assert text == refresh.refreshed(page, names), "run: python -m docs.refresh"
    if "<!-- exercise -->" in text:
        for answer in WRONG[page.name.partition("-")[0]](names):
            with pytest.raises(AssertionError):
                names["check"](answer)


def test_the_guide_folds_away_the_answers_to_the_stages():
    answers = {place for stage in STAGES for place in stage.blanks} | {"decoding/sampling.py draw"}
    for page in refresh.PAGES:
        for before, place in re.findall(r"(.*)\n\n<!-- source: (.*) -->", page.read_text("utf-8")):
            assert (place in answers) == before.startswith("<details>"), place


def test_the_teaching_notebook_runs_and_draws(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    fresh, saved = notebook.run(names := {}), json.loads(notebook.NOTEBOOK.read_text("utf-8"))
    assert names["accuracy"] > 0.99
    for each in (fresh, saved):
        outputs = [x["data"] for cell in each["cells"] for x in cell.get("outputs", [])]
        assert sum("image/png" in x for x in outputs) == 4
        assert sum("c * c + a" in x.get("text/html", "") for x in outputs) == 1


def test_a_stale_quotation_would_be_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- source: autograd/rules.py add -->\n```python\ndef add(): ...\n```\n")
    assert "return x + y" in refresh.refreshed(page)


@each_page
def test_links_lead_somewhere_and_commands_parse(page):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", refresh.BLOCK.sub("", text)
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
    for line in re.findall(
        r"^(?:mpiexec -n \d+ |.* \| )?minitransformer ([a-z]+ .*)",
        text.replace("\\\n", ""),
        re.MULTILINE,
    ):
        assert cli.build_parser().parse_args(shlex.split(line.partition(" > ")[0], comments=True))


def test_every_export_is_in_the_api_page():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    for module in (mt, mt.nn, mt.nn.functional, mt.optim, explain):
        assert set(module.__all__) <= words


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("docs/recipes/*.toml")), ids=lambda x: x.name)
def test_a_recipe_is_valid(recipe):
    config, chosen = settings.resolve(settings.merge(settings.read_toml(str(recipe))))
    assert chosen.src and sum(x.size for x in mt.Transformer(config).parameters()) <= 2_700_000
