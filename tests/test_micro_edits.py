"""micro.py under a student's hands: the first edits, the exercises, and the step to the library."""

import inspect
import re
import sys

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import micro, nn, optim
from minitransformer.autograd import graph
from minitransformer.autograd import rules as primitives

from .helpers import ROOT, assert_close
from .test_micro import SOURCE

SOLUTIONS = re.findall(r"```diff\n(.*?)```", (ROOT / "docs/guide/exercises.md").read_text(), re.S)


def solved(number):
    source = SOURCE
    for hunk in SOLUTIONS[number - 1].split("@@\n"):
        old, new = ("".join(x[1:] for x in hunk.splitlines(True) if x[0] != c) for c in "+-")
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    return source


def names_in(source, name="edited"):
    exec(source, names := {"__name__": name})
    names["rng"] = np.random.default_rng(0)
    return names


def losses_in(printed):
    return [float(x) for x in re.findall(r"step +\d+  loss (.*)", printed)]


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_a_solution_has_right_gradients_and_learns(number, capsys):
    names = names_in(solved(number))
    names["check_gradients"]()
    model = names["Transformer"](layers=1, d_model=32, d_ff=64, heads=4)
    before = [x.data.copy() for x in names["parameters"](model)]
    names["train"](model, steps=100, batch_size=16, warmup=100)
    first, last = losses_in(capsys.readouterr().out)
    assert last < 0.7 * first
    assert all((x.data != y).any() for x, y in zip(names["parameters"](model), before, strict=True))
    assert (
        len(before)
        == len(micro.parameters(micro.Transformer(1, 4, 4, 1))) + [0, 4, 1, 0][number - 1]
    )
    if number == 4:
        assert names["in_order"](np.array([[9, 4, 7, 2, 0]])).tolist() == [[4, 7, 9, 2, 0]]


def test_the_decoder_alone_learns_the_line_break_though_its_id_is_0(capsys):
    model = names_in(solved(5))["learn_to_write"]("ab\n" * 99, steps=100, context=6)
    assert model(np.array([[1, 2, 0, 1, 2]])).data.argmax(-1).tolist() == [[2, 0, 1, 2, 0]]
    assert losses_in(capsys.readouterr().out)[-1] < 0.1


def test_only_parameters_are_trained_whatever_else_a_layer_holds():
    model = micro.Transformer(1, 4, 4, 2)
    weights, layer = micro.parameters(model), model.encoder[0].self_attn
    layer.scale, layer.attn, layer.name, layer.activation = 0.5, None, "first", micro.relu
    layer.kept = micro.linear(layer.w_q, layer.w_k), np.ones(2)
    model.cached, model.tied = {3: micro.sinusoidal_positions(3, 4)}, model.table
    model.extra = {"gate": (gate := micro.Parameter(np.ones(1)))}
    assert micro.parameters(model) == [*weights, gate]


def test_a_right_division_passes_and_a_slightly_wrong_one_fails(monkeypatch):
    def division(error):
        return micro.op(lambda a, b: (a / b, lambda dy: (dy / b, -error * dy * a / b**2)))

    for seed in range(100):
        monkeypatch.setattr(micro, "rng", rng := np.random.default_rng(seed))
        inputs = [micro.Tensor(rng.normal(size=(3, 4))) for _ in "ab"]
        micro.gradcheck("div", division(1), inputs)
        with pytest.raises(SystemExit):
            micro.gradcheck("div", division(1.001), inputs)


def test_a_tensor_prints_and_has_a_shape():
    assert repr(x := micro.Parameter([[1.0, 2.0]])) == "Parameter([[1. 2.]])" and x.shape == (1, 2)


@pytest.mark.parametrize("argv", [["-f", "kernel.json"], ["--f=kernel.json"]])
def test_it_runs_when_it_is_pasted_into_a_notebook(argv, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", *argv])
    brief = SOURCE.replace("steps=1500", "steps=1").replace("\n    check_gradients()", "")
    names_in(brief, "__main__")
    assert "of 1000 new sequences" in capsys.readouterr().out


def test_each_call_means_the_same_in_the_library_or_fails_there(monkeypatch):
    def in_library(x):
        return mt.tensor(x.data) if isinstance(x, micro.Tensor) else x

    homes, calls = (mt, nn, nn.functional, optim, nn.rules, nn.layers, graph, primitives), {}
    for name, f in list(vars(micro).items()):
        if inspect.isfunction(f) and any(hasattr(home, name) for home in homes):

            def spy(*args, f=f, name=name, **kwargs):
                return (
                    calls.setdefault(name, []).append((args, kwargs, y := f(*args, **kwargs))) or y
                )

            monkeypatch.setattr(micro, name, spy)
    monkeypatch.setattr(micro.Adam, "step", lambda *_: None)  # so that the calls can be repeated
    micro.train(model := micro.Transformer(1, 4, 4, 2), steps=2, batch_size=3, warmup=9)
    del calls["xavier_uniform"], calls["dropout"]  # these are random

    same = set()
    for name, ((args, kwargs, ours), *_) in calls.items():
        for f in {getattr(home, name) for home in homes if hasattr(home, name)}:
            try:
                theirs = f(*map(in_library, args), **kwargs)
            except (TypeError, ValueError, AttributeError):
                continue
            theirs = theirs[0] if isinstance(theirs, tuple) else theirs  # a rule's value
            ours = in_library(ours)
            assert (np.asarray(theirs).dtype == bool) == (np.asarray(ours).dtype == bool), name
            assert_close(np.asarray(theirs, float), np.asarray(ours, float))
            same.add(name)
    assert same >= {"noam_rate", "causal_mask", "padding_mask", "embedding", "label_smoothed_kl"}

    ours, theirs = model.decoder[0].self_attn, nn.MultiheadAttention(4, 2, bias=False)
    theirs.in_proj_weight.data[...] = np.vstack([x.data for x in (ours.w_q, ours.w_k, ours.w_v)])
    theirs.out_proj.weight.data[...] = ours.w_o.data
    x, mask = micro.Tensor(np.random.default_rng(0).normal(size=(2, 3, 4))), micro.causal_mask(3)
    assert_close(theirs(x.data, x.data, mask=mask), ours(x, x, mask=mask).data)
