"""The one switch: an edit, a swap or a debugger turns the kernels off, with one note."""

import json
import shutil
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import kernels, nn
from minitransformer.kernels import guard
from minitransformer.nn import functional as F
from minitransformer.nn import rules
from minitransformer.support import workers
from minitransformer.support.modes import temporarily

from ..helpers import ROOT, assert_close, padded_ids, small_model, spawn, train_args

SRC, TGT = padded_ids([5, 3, 4]), padded_ids([4, 4, 4], 1)
PROBE = """
import json, numpy as np, minitransformer as mt
from minitransformer.decoding.cache import CachedDecoder
mt.kernels.log.set(ran := [])
for on in (True, False):
    mt.manual_seed(0)
    model = mt.Transformer(mt.Config.preset("toy", vocab_size=9, dropout=0.1))
    with mt.use_kernels(on):
        loss = model.loss([[5, 6, 2]], [[1, 7, 8]], [[7, 8, 2]])
        loss.backward()
        mt.optim.SGD(model.parameters(), 0.1).step()
        mt.optim.Adam([model.generator.weight], 0.001, eps=0.1).step()
        decoder = CachedDecoder(model, [[5, 6, 2]])
        logits = [decoder.step(np.array([[token]]))[0].tolist() for token in (1, 7)][-1]
    print(json.dumps([loss.item(), *logits]))
print(len(ran))
"""
EDITS = [
    ("nn/rules.py", "return n * weight + bias", "return 2 * n * weight"),
    ("nn/masks.py", "np.tri(length, dtype=bool)", "np.ones((length, length), bool)"),
    ("nn/rules.py", '"relu": rules.relu', '"relu": rules.tanh'),
    ("nn/losses.py", "size), target=target)", "size), target=target) * 2"),
    ("autograd/rules.py", "np.maximum(x, 0)", "np.maximum(x, 0.3)"),
    ("optim/rules.py", "weight -= lr / (1", "weight += 99 * lr / (1"),
    ("nn/blocks.py", "self.linear2(hidden)", "self.linear2(hidden) * 3"),
]


def test_the_kernels_were_proven_against_todays_source():
    assert guard.edited_file() is None, "run: python -m minitransformer.kernels"


def probe(folder):
    """The results with the kernels asked for and without, how many ran, and the notes."""
    done = spawn([sys.executable, "-c", PROBE], cwd=folder, text=True)
    return *map(json.loads, done.stdout.splitlines()), done.stderr.splitlines()


@pytest.fixture(scope="module")
def unedited():
    fast, _, ran, notes = probe(ROOT)
    assert ran and not notes
    return np.array(fast)


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(ROOT / "minitransformer", tmp_path / "minitransformer")


@pytest.mark.parametrize(("file", "old", "new"), EDITS, ids=[edit[0] for edit in EDITS])
def test_an_edit_runs_and_one_note_names_its_file(copy, unedited, file, old, new):
    source = (copy / file).read_text("utf-8")
    assert source.count(old) == 1
    (copy / file).write_text(source.replace(old, new), "utf-8")
    fast, plain, ran, notes = probe(copy.parent)
    assert fast == plain and not ran and np.abs(fast - unedited).max() > 0.01
    assert len(notes) == 1 and notes[0].startswith(f"{file} was edited")


def test_comments_docstrings_and_windows_line_ends_are_no_edit(copy):
    source = (copy / "nn/rules.py").read_text("utf-8")
    source = source.replace("    n = centred", '    # it\'s "normal"\n\n    n = centred')
    source = source.replace("/ sigma\n", "/ sigma  # mine\n").replace("three roads", "3 roads")
    (copy / "nn/rules.py").write_text(source, "utf-8-sig", newline="\r\n")
    *_, ran, notes = probe(copy.parent)
    assert ran and not notes


def test_a_hash_inside_a_string_is_no_comment():
    assert guard.REMARK.sub(r"\1", "x = '#' + \"a#'\"  # why") == "x = '#' + \"a#'\"  "


def test_where_the_source_cannot_be_read_the_plain_code_runs(copy, unedited):
    spawn([sys.executable, "-m", "compileall", "-qb", copy / "nn"])
    (copy / "nn/rules.py").unlink()
    fast, _, ran, notes = probe(copy.parent)
    assert_close(fast, unedited)
    assert not ran and len(notes) == 1 and "cannot be read" in notes[0]


def twins_run_by(work):
    with temporarily(kernels.log, ran := []):
        work()
    return ran


def doubled(f):
    return lambda *args, **kwargs: f(*args, **kwargs) * 2


SWAPS = {
    "nn.rules.attention_weights": lambda patch: patch.setattr(
        rules, "attention_weights", doubled(rules.attention_weights)
    ),
    "nn.functional.label_smoothed_kl": lambda patch: patch.setattr(
        F, "label_smoothed_kl", doubled(F.label_smoothed_kl)
    ),
    "TransformerDecoderLayer.feed_forward": lambda patch: patch.setattr(
        nn.TransformerDecoderLayer, "feed_forward", lambda _, x: x
    ),
    "__call__": lambda patch: patch.setattr(nn.Module, "__call__", doubled(nn.Module.__call__)),
    "ACTIVATIONS": lambda patch: patch.setitem(
        rules.ACTIVATIONS, "relu", rules.ACTIVATIONS["silu"]
    ),
}


@pytest.mark.parametrize("name", SWAPS)
def test_a_swap_runs_with_one_note_and_the_kernels_return_after_it(name, monkeypatch, caplog):
    monkeypatch.setattr(guard, "noted", set())
    model, losses = small_model(), []

    def step():
        losses.append(model.loss(SRC, TGT, TGT).item())

    with monkeypatch.context() as patch:
        SWAPS[name](patch)
        assert not twins_run_by(step) and not twins_run_by(step)
    assert twins_run_by(step)[-1] == "Transformer.loss"
    assert abs(losses[0] - losses[2]) > 1e-3
    assert len(caplog.records) == 1 and f"{name} was replaced" in caplog.text


def test_a_breakpoint_in_a_rule_fires_even_with_two_workers(tmp_path):
    program = [sys.executable, "-m", "pdb", "-m", "minitransformer"]
    line = 1 + (ROOT / "minitransformer/nn/rules.py").read_text("utf-8").split("\n").index(
        "    n = centred / sigma"
    )
    commands = f"break minitransformer/nn/rules.py:{line}\ncontinue\np sigma.ndim\nquit\ny\n"
    done = spawn([*program, *train_args(tmp_path, workers=2)], input=commands, text=True, cwd=ROOT)
    assert "layer_norm()" in done.stdout and "(Pdb) 3" in done.stdout
    assert done.stderr.count("a debugger is running") == 1


def test_measuring_coverage_is_not_debugging(monkeypatch):
    tracer = type("Tracer", (), {"__module__": "coverage.pytracer", "trace": lambda *_: None})()
    for found, debugging in ((None, False), (tracer, False), (tracer.trace, False), (print, True)):
        monkeypatch.setattr(sys, "gettrace", lambda found=found: found)
        assert workers.is_debugging() == debugging


def test_a_hook_turns_off_only_the_twins_that_would_skip_it():
    model = small_model()
    model.generator.register_forward_hook(lambda *_: None)
    ran = twins_run_by(lambda: model.loss(SRC, TGT, TGT))
    assert "Transformer.loss" not in ran and {"MultiheadAttention.forward", "layer_norm"} <= set(
        ran
    )


def test_the_switch_is_for_one_block():
    with mt.use_kernels(False):
        assert not twins_run_by(lambda: F.relu([1.0]))
    assert twins_run_by(lambda: F.relu([1.0])) == ["activation"]


def test_the_stock_loss_never_makes_its_logits():
    assert small_model().loss(SRC, TGT, TGT).node.name == "linear_kl"
