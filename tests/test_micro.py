"""micro.py writes our ideas a second time. These tests hold it to PyTorch and to the library."""

import ast
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import minitransformer as mt
from docs import refresh
from minitransformer import micro, optim
from minitransformer.support import streams

from .devices import SIMULATES_ALL
from .helpers import assert_close, spawn

SOURCE = (refresh.PACKAGE / "micro.py").read_text("utf-8")
OPS = [x.name for x in ast.parse(SOURCE).body if getattr(x, "decorator_list", None)]
V = micro.VOCAB_SIZE


def kl_in_torch(logits, targets, pad_id):
    wrong, real = 0.1 / (V - 1 - (pad_id == 0)), targets != pad_id
    target = torch.full_like(logits, wrong).scatter(-1, torch.tensor(targets)[..., None], 0.9)
    if pad_id == 0:
        target[..., 0] = 0
    return torch.nn.functional.kl_div(
        logits.log_softmax(-1)[real], target[real], reduction="batchmean"
    )


def dropout_in_torch(x, rate, seed):
    kept = micro.dropout(micro.Tensor(np.ones(x.shape)), rate=rate, seed=seed).data != 0
    return x * torch.tensor(kept) / (1 - rate)


def cases(a, b, c, rng):
    """For each op: PyTorch's, the shapes of the inputs, and the options."""
    ids, F = rng.integers(V, size=(a, b)), torch.nn.functional
    ids[0, 0], pad_id = micro.END, rng.choice([0, None])
    return {
        "add": (torch.add, [(a, 1, c), (b, 1)], {}),
        "scale": (lambda x, by: x * by, [(a, b)], {"by": rng.normal()}),
        "relu": (torch.relu, [(a, b, c)], {}),
        "reshape": (torch.reshape, [(a, b, c)], {"shape": (c, a * b)}),
        "swapaxes": (lambda x, axes: x.swapaxes(*axes), [(a, b, c)], {"axes": (0, -1)}),
        "matmul": (torch.matmul, [(a, 1, b, c), (b, c, a)], {}),
        "linear": (F.linear, [(a, b, c), (b, c)], {}),
        "getitem": (lambda x, index: x[torch.tensor(index)], [(V, c)], {"index": ids}),
        "softmax": (lambda x: x.softmax(-1), [(a, b, c)], {}),
        "layer_norm": (lambda x, *w: F.layer_norm(x, (c,), *w), [(a, b, c), (c,), (c,)], {}),
        "dropout": (dropout_in_torch, [(a, b, c)], {"rate": rng.random(), "seed": a}),
        "label_smoothed_kl": (kl_in_torch, [(a, b, V)], {"targets": ids, "pad_id": pad_id}),
    }


@pytest.mark.parametrize("name", OPS)
@given(sizes=st.tuples(*[st.integers(1, 4)] * 3), seed=st.integers(0, 999))
def test_each_op_agrees_with_pytorch(name, sizes, seed):
    rng = np.random.default_rng(seed)
    in_torch, shapes, options = cases(*sizes, rng)[name]
    ours = [micro.Tensor(rng.normal(0, 3, shape)) for shape in shapes]
    theirs = [torch.tensor(x.data, requires_grad=True) for x in ours]
    y, expected = getattr(micro, name)(*ours, **options), in_torch(*theirs, **options)
    assert_close(y.data, expected, 1e-10)
    grads = micro.backward(y, dy := rng.normal(size=y.data.shape))
    expected.backward(torch.tensor(dy))
    for x, other in zip(ours, theirs, strict=True):
        assert_close(grads[x], other.grad, 1e-10)


def test_dropout_drops_at_its_rate():
    y = micro.dropout(micro.Tensor(np.ones(100_000)), rate=0.1, seed=0).data
    assert (y == 0).mean() == pytest.approx(0.1, abs=0.005) and y.mean() == pytest.approx(1, 0.01)


def weight_pairs(small, library):
    """Each weight of micro.py's model, with the library's parameter and its rows there."""
    whole, d = slice(None), small.d_model
    yield small.table, library.tgt_embedding.weight, whole
    layers = [*library.encoder.layers, *library.decoder.layers]
    for ours, theirs in zip(small.encoder + small.decoder, layers, strict=True):
        for name, part in vars(ours).items():
            if name == "feed_forward":
                others = theirs.linear1.parameters() + theirs.linear2.parameters()
            elif name.startswith("norm"):
                others = getattr(theirs, name).parameters()
            else:
                other = theirs.self_attn if name == "self_attn" else theirs.multihead_attn
                for i, weight in enumerate([part.w_q, part.w_k, part.w_v]):
                    yield weight, other.in_proj_weight, slice(i * d, (i + 1) * d)
                yield part.w_o, other.out_proj.weight, whole
                continue
            yield from ((*x, whole) for x in zip(micro.parameters(part), others, strict=True))


@pytest.mark.parametrize("rate", [0.0, 0.1])
def test_ten_steps_are_the_librarys(rate, monkeypatch):
    def mask_of_micro(seed, rate, shape, device):
        return np.random.default_rng(seed).random(shape) >= rate

    monkeypatch.setattr(streams, "keep_mask", mask_of_micro)
    monkeypatch.setattr(micro, "rng", np.random.default_rng(0))
    sizes = {"d_model": 16, "d_ff": 24, "heads": 2}
    config = mt.Config(
        vocab_size=V, encoder_layers=2, decoder_layers=2, norm_first=False, dropout=rate, **sizes
    )
    small, library = micro.Transformer(2, **sizes), mt.Transformer(config).astype(np.float64)
    pairs = list(weight_pairs(small, library))
    assert {x for x, _, _ in pairs} == set(micro.parameters(small))
    for x, parameter, rows in pairs:
        x.data = parameter.data[rows].copy()
    # The paper's attention has no biases, so the library's stay at 0.
    adam = optim.Adam([x for _, x, _ in pairs], lambda step: optim.noam_rate(step, 16, 1.0, 20))
    small_adam = micro.Adam(micro.parameters(small))

    for step in range(1, 11):
        src, targets = micro.sequences(5), micro.sequences(5)
        micro.rng = np.random.default_rng(step)
        loss = micro.loss_of(small, src, targets, rate)
        grads = micro.backward(loss, np.ones(()))
        adam.zero_grad()
        with streams.using(step):
            expected = library.loss(src, np.insert(targets[:, :-1], 0, micro.START, 1), targets)
        expected.backward()
        small_adam.step(grads, micro.noam_rate(step, 16, warmup=20))
        adam.step()
        assert_close(loss.data, expected, 1e-9)
        for x, parameter, rows in pairs:
            assert_close(grads[x], parameter.grad[rows], 1e-9)
            assert_close(x.data, parameter.data[rows], 1e-9)


# For each pullback, a likely mistake in each of the gradients that it returns.
BUGS = [
    ("add", "(dy, dy)", "(dy, -dy)"),
    ("add", "grad.sum(axis=axis, keepdims=True)", "grad.mean(axis=axis, keepdims=True)"),
    ("add", "grad = grad.sum(axis=0)", "grad = grad[0]"),
    ("scale", "(dy * by,)", "(dy / by,)"),
    ("relu", "(dy * (x > 0),)", "(dy,)"),
    ("reshape", "(dy.reshape(x.shape),)", "(dy.T.reshape(x.shape),)"),
    ("swapaxes", "(dy.swapaxes(*axes),)", "(dy,)"),
    ("matmul", "(dy @ b.swapaxes(-1, -2),", "(-dy @ b.swapaxes(-1, -2),"),
    ("matmul", "a.swapaxes(-1, -2) @ dy)", "a.swapaxes(-1, -2)[::-1] @ dy)"),
    ("linear", "(dy @ weight).reshape", "(dy @ weight).T.reshape"),
    ("linear", "dy.T @ rows", "dy.T @ rows / len(rows)"),
    ("getitem", "xp.add.at(dx, index, dy)", "dx[index] += dy"),
    ("softmax", "p * (dp - (p * dp).sum(axis=-1, keepdims=True))", "p * (1 - p) * dp"),
    ("softmax", "p * (dp - (p * dp).sum(axis=-1, keepdims=True))", "p * np.nan"),
    ("layer_norm", "dn - through_mean - through_sigma", "dn - through_mean"),
    ("layer_norm", "/ sigma, dy * n, dy", "/ sigma, dy * x, dy"),
    ("layer_norm", "/ sigma, dy * n, dy", "/ sigma, dy * n, dn"),
    ("dropout", "(dy * keep / (1 - rate),)", "(dy * keep,)"),
    ("label_smoothed_kl", " * t.sum(axis=-1, keepdims=True) - t", " - t"),
    ("label_smoothed_kl", "return (dloss * (", "return (("),
    ("the whole model", "grads.get(parent, 0) + ", ""),
]


@pytest.mark.parametrize(("name", "right", "wrong"), BUGS)
def test_a_planted_bug_fails_its_own_check(name, right, wrong):
    assert SOURCE.count(right) == 1 and set(OPS) <= {bug[0] for bug in BUGS}
    exec(SOURCE.replace(right, wrong), names := {"__name__": "planted"})
    names["rng"] = np.random.default_rng(0)
    with pytest.raises(SystemExit, match=f"the gradient of {name} is wrong"):
        names["check_gradients"]()


def test_it_is_short_and_imports_only_numpy():
    imported = set(re.findall(r"^(?:from|import) (\w*)", SOURCE, re.MULTILINE))
    assert imported - sys.stdlib_module_names == {"numpy"}
    assert refresh.code_lines("micro.py") <= 320


def test_alone_in_a_folder_it_learns_to_copy(tmp_path):
    shutil.copy(micro.__file__, tmp_path)
    for path in Path(np.__path__[0]).parent.glob("numpy*"):
        (tmp_path / path.name).symlink_to(path)
    done = spawn([sys.executable, "-E", "-S", "micro.py"], cwd=tmp_path, text=True)  # no packages
    assert done.returncode == 0, done.stderr
    score = re.fullmatch(r"copied (\d+) of 1000 new sequences", done.stdout.splitlines()[-1])
    assert int(score[1]) >= 995


@pytest.mark.simulated
def test_the_gpu_takes_the_steps_of_the_cpu(cuda_kernels, monkeypatch):
    found = []
    for xp in (np, mt.support.backend.namespace("cuda")):
        monkeypatch.setattr(micro, "xp", xp)
        monkeypatch.setattr(micro, "rng", np.random.default_rng(0))
        micro.train(model := micro.Transformer(1, 8, 8, 2), steps=2, batch_size=3, warmup=9)
        copies = [*map(micro.as_text, micro.greedy(model, micro.sequences(2)).tolist())]
        found.append((model.table.data, copies))
        if SIMULATES_ALL:
            micro.check_gradients()
    assert_close(found[1][0], found[0][0], 1e-4)
    assert found[1][1] == found[0][1] and found[1][0].dtype == np.float32
