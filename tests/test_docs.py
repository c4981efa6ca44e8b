"""The docs cannot go stale: their Python runs, and what they quote is what is there."""

import contextlib
import json
import re
import shlex

import pytest

import minitransformer as mt
from docs import refresh
from minitransformer import cli, explain
from minitransformer.runs import settings

from .helpers import ROOT, run

each_page = pytest.mark.parametrize("page", refresh.PAGES, ids=lambda page: page.name)


@each_page
def test_a_page_runs_and_is_up_to_date(page):
    assert page.read_text("utf-8") == refresh.refreshed(page), "run: python -m docs.refresh"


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


def test_the_notebook_runs(tmp_path, capsys, monkeypatch):
    """All but its `%pip` line. With no GPU, `--device auto` takes the CPU."""
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells, namespace = json.loads((ROOT / "docs/colab.ipynb").read_text("utf-8"))["cells"], {}
    with contextlib.chdir(tmp_path):
        for source in ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"):
            if source.startswith("!minitransformer"):
                assert run(*shlex.split(source)[1:]) == 0
            else:
                exec(re.sub(r"^%pip .*", "", source, flags=re.MULTILINE), namespace)
    assert "['3 1 4 1 5']" in capsys.readouterr().out
    assert (tmp_path / "attention.png").exists()
