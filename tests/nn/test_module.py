"""Module: its members, hooks, buffers and state dict."""

import pickle
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import nn

from ..helpers import assert_close, spawn


def test_sequential_is_a_sequence_and_prints():
    model = nn.Sequential({"first": nn.Linear(2, 3), "act": nn.ReLU()}).append(nn.Dropout(0.2))
    assert len(model) == 3 and model[0] is model.first and list(model[1:]) == [model.act, model[-1]]
    assert [name for name, _ in model.named_modules()] == ["", "first", "act", "2"]
    assert repr(nn.Sequential(model[:2])).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (first): Linear(weight=(3, 2), bias=(3,))",
        "    (act): ReLU()",
        "  )",
        ")",
    ]


def test_a_hook_sees_a_call_and_may_change_its_output():
    layer, seen, x = nn.Tanh(), [], mt.tensor([0.0])
    layer.register_forward_hook(lambda module, inputs, out: seen.append((module, *inputs)))
    handle = layer.register_forward_hook(lambda module, inputs, out: out + 1)
    assert layer(x).item() == 1
    handle.remove()
    assert layer(x).item() == 0 and seen == [(layer, x)] * 2


def test_a_buffer_moves_and_is_saved_but_is_not_trained(plain_device):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    model[0].register_buffer("count", np.array(3))
    model[0].register_buffer("scratch", mt.tensor([1.0]), persistent=False)
    model[0].count = model[0].count + 1
    model.astype(np.float64).to(plain_device)
    assert model[0].scratch.dtype == np.float64 and model[0].count.device == model[0].weight.device
    assert len(model.parameters()) == 1 and model.state_dict()["0.count"] == 4
    mismatch = model.load_state_dict({"0.count": 9, "other": 1}, strict=False)
    assert mismatch == (["0.weight"], ["other"]) and model[0].count.item() == 9


def test_bfloat16_weights_load_from_torch_and_from_numpy():
    theirs, ours = torch.nn.Linear(2, 2).bfloat16(), nn.Linear(2, 2)
    ours.load_state_dict(theirs.state_dict())
    ours.load_state_dict({k: x.astype(ml_dtypes.bfloat16) for k, x in ours.state_dict().items()})
    assert_close(ours.weight, theirs.weight.float(), 0)


def test_a_pickled_module_has_the_right_gradient_in_a_new_process():
    for _ in range(50):  # so that this process's clock is ahead of the new one's
        layer = nn.Linear(1, 1, bias=False)
        layer.load_state_dict({"weight": [[5.0]]})
    program = "import pickle, sys; w = pickle.load(sys.stdin.buffer).weight\n"
    program += "(w * 10 * w).sum().backward(); print(w.grad.item())"
    assert float(spawn([sys.executable, "-c", program], input=pickle.dumps(layer)).stdout) == 100


def test_replacing_a_parameter_with_a_tensor_is_refused():
    layer = nn.Linear(2, 2)
    with pytest.raises(mt.InputError, match="weight is a Parameter"):
        layer.weight = layer.weight * 0.5


def test_modules_that_refer_to_each_other():
    a, b = nn.Linear(1, 1), nn.Linear(1, 1, bias=False)
    a.other, b.others = b, [a, b]
    b.others.append(b.others)
    assert list(a.state_dict()) == ["weight", "bias", "other.weight"]
    assert a.modules() == [a, b] and "(other): Linear" in repr(a.eval())


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"weight": np.ones((2, 2))}, "lacks keys: bias"),
        (
            {"weight": np.ones((2, 2)), "bias": np.ones(3)},
            r"bias must have shape \(2,\), not \(3,\)",
        ),
        ({"weight": np.ones((2, 2)), "bias": np.ones(2), "gain": 1}, "unexpected keys: gain"),
    ],
)
def test_a_bad_state_dict_loads_nothing(state, message):
    layer = nn.Linear(2, 2)
    before = layer.state_dict()
    with pytest.raises(ValueError, match=message):
        layer.load_state_dict(state)
    assert_close(layer.weight, before["weight"], 0)


def test_a_hook_in_a_with_block_ends_with_it():
    layer, x = nn.Tanh(), mt.tensor([0.0])
    with layer.register_forward_hook(lambda module, inputs, out: out + 1):
        assert layer(x).item() == 1
    assert layer(x).item() == 0


def test_a_module_with_no_forward_is_named():
    class Unfinished(nn.Module):
        pass

    with pytest.raises(NotImplementedError, match="Unfinished must define forward"):
        Unfinished()(1)


def test_parameters_cannot_become_integers():
    layer = nn.Linear(1, 1)
    with pytest.raises(mt.InputError, match="must be floats, not int32"):
        layer.astype(np.int32)
    assert layer.weight.dtype == np.float32


@pytest.mark.parametrize("name", ["", "a.b", "weight"])
def test_a_buffer_needs_a_new_plain_name(name):
    layer = nn.Linear(1, 1)
    with pytest.raises(mt.InputError, match=f"a new name with no dot in it, not {name!r}"):
        layer.register_buffer(name, [0.0])
    assert list(layer.state_dict()) == ["weight", "bias"]


def test_children_and_apply_go_in_torchs_order():
    found = []
    for library in (nn, torch.nn):
        model = library.Sequential(library.Sequential(library.Linear(1, 1)), library.Tanh())
        found.append(names := [type(x).__name__ for x in model.children()])
        assert model.apply(lambda x, names=names: names.append(type(x).__name__)) is model
    assert found[0] == found[1]
    model = nn.Sequential(shared := nn.Tanh(), shared)
    model.apply((seen := []).append)
    assert seen == [shared, model] and model.children() == [shared]
