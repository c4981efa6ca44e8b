"""What a notebook shows, in a real Jupyter kernel."""

import re

import nbclient
import nbformat
import pytest

from .explain.browsing import browser, texts, visit  # noqa: F401  (fixtures)
from .helpers import ROOT

SETUP = """
import numpy as np
import minitransformer as mt
from minitransformer import explain

model = mt.LanguageModel(mt.Config.preset("gpt", vocab_size=9, decoder_layers=1, d_model=8, d_ff=8))
ids = np.array([[1, 2, 3]])
batch = lambda step: step
loss = lambda model, step: (model.loss(ids, ids), {"accuracy": step})
"""
TRAIN = "history = mt.train(model, batch, loss, out=None, steps=20); print(history[-1]['accuracy'])"
SWEEP = """
try:
    mt.train(mt.nn.Linear(1, 1), int, lambda model, _: model.bias.sum() / 0, out=None)
except mt.Diverged:
    print("diverged", __import__("os").listdir())
"""
DOCS = (ROOT / "docs/own-models.md").read_text("utf-8")
CELLS = {
    "setup": SETUP,
    "train": TRAIN,
    "again": TRAIN,
    "plot": "explain.plot_training(history)",
    "sweep": SWEEP,
    "live": re.search(r"<!-- notebook -->\n```python\n(.*?)```", DOCS, re.S)[1].replace("500", "3"),
    "backward": "explain.explore(lambda: model.loss(ids, ids))",
    "model": "explain.explore(model, [1, 2, 3], 'abcdefghi'.__getitem__)",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    cells = list(map(nbformat.v4.new_code_cell, CELLS.values()))
    place = {"metadata": {"path": str(tmp_path_factory.mktemp("notebook"))}}
    nbclient.NotebookClient(nbformat.v4.new_notebook(cells=cells), resources=place).execute()
    return {name: cell.outputs for name, cell in zip(CELLS, cells, strict=True)}


def printed(outputs, stream):
    return "".join(x.text for x in outputs if x.get("name") == stream)


def test_a_cell_that_trains_shows_its_progress_and_can_be_run_again(outputs):
    for name in ("train", "again"):
        assert "step 20/20" in printed(outputs[name], "stderr")
        assert printed(outputs[name], "stdout") == "15.5\n"  # the mean of steps 11 to 20
    assert printed(outputs["sweep"], "stdout") == "diverged []\n"


def test_a_curve_shows_in_a_fresh_kernel_and_while_training(outputs):
    for name in ("plot", "live"):
        assert sum("image/png" in x.get("data", {}) for x in outputs[name]) == 1


def test_both_of_the_explorers_pages_show(outputs, visit, tmp_path):  # noqa: F811
    shown = "".join(outputs[name][0].data["text/html"] for name in ("backward", "model"))
    (page := tmp_path / "notebook.html").write_text("<meta charset=utf-8>" + shown, "utf-8")
    backward, model = visit(page).frames[1:]
    assert texts(backward, "#line mark") == ["model.loss(ids, ids)"]
    assert texts(model, "#outputs button") == ["b", "c", "d"]
