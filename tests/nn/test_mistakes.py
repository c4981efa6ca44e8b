"""Changes to a module that would have no effect, or the wrong one, say what to write."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn, optim

X = np.ones((1, 2), np.float32)


def test_freezing_a_module():
    layer = nn.Linear(2, 2)
    with pytest.raises(mt.InputError, match=r"requires_grad_\(False\)"):
        layer.requires_grad = False
    assert not layer.requires_grad_(False)(X).requires_grad
    assert layer.requires_grad_()(X).requires_grad


@pytest.mark.filterwarnings("error")
def test_a_hook_that_changes_its_output_in_place_must_return_it():
    def forgets(module, inputs, out):
        out *= 0

    def returns(module, inputs, out):
        out *= 0
        return out

    layer = nn.Linear(2, 2)
    with layer.register_forward_hook(forgets), pytest.raises(mt.InputError, match="return out"):
        layer(X)
    with layer.register_forward_hook(returns):
        assert not layer(X).any()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((optim.AdamW, {name: x}) for name in ("eps", "weight_decay") for x in (-2, np.nan)),
        *((optim.SGD, {"momentum": x}) for x in (-1, np.inf)),
        *((optim.Adam, {"betas": x}) for x in (0.9, (0.9,), (0.9, 1.0))),
        (optim.Adam, {"lr": -1}),
        (optim.SGD, {"weight_decay": -1}),
    ],
    ids=str,
)
def test_an_optimizer_refuses_a_setting_out_of_its_range_at_once(kind, settings):
    with pytest.raises(mt.InputError, match=f"{next(iter(settings))} must be"):
        kind([nn.Parameter(1.0)], **{"lr": 0.1} | settings)


def test_a_groups_settings_are_checked_too():
    with pytest.raises(mt.InputError, match="lr must be"):
        optim.SGD([{"params": nn.Parameter(1.0), "lr": -1}], 0.1)
