"""Muon cuts a stack of matrices at their real boundaries."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.optim.muon import Muon, seams_of

from ..helpers import assert_close


@pytest.mark.parametrize(("kv_heads", "seams"), [(1, [16, 20]), (2, [16, 24]), (4, [16, 32])])
def test_a_stack_steps_as_its_matrices_would_alone(kv_heads, seams):
    config = mt.Config.preset("gpt", decoder_layers=1, d_model=16, d_ff=6, kv_heads=kv_heads)
    found = seams_of(model := mt.LanguageModel(config))
    assert found == {"layers.0.self_attn.in_proj_weight": seams, "layers.0.linear1.weight": [6]}

    stack = model.layers[0].self_attn.in_proj_weight
    stack.grad = np.random.default_rng(0).standard_normal(stack.shape, np.float32)
    alone = [nn.Parameter(x) for x in np.split(stack.data, seams)]
    for x, grad in zip(alone, np.split(stack.grad, seams), strict=True):
        x.grad = grad
    Muon([stack], 0.1, matrices={stack: seams}).step()
    Muon(alone, 0.1, matrices=dict.fromkeys(alone, 1)).step()
    assert_close(stack, mt.concatenate(alone))
