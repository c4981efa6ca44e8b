import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F
from minitransformer.support import streams

from ..helpers import assert_close, leaf


def test_one_dropout_called_twice_uses_each_calls_own_mask(device):
    a, b, dropout = leaf(np.ones(64), device), leaf(np.ones(64), device), nn.Dropout(0.5)
    first, second = dropout(a), dropout(b)
    (first + second).sum().backward()
    assert_close(a.grad, first, 0)
    assert_close(b.grad, second, 0)
    assert (first.numpy() != second.numpy()).any()


def test_dropout_masks_are_fair_and_independent():
    masks = [streams.keep_mask(key, 0.1, (500, 402), "cpu") for key in (1, 2)]
    assert masks[0].mean() == pytest.approx(0.9, abs=0.003)
    neighbours = [
        masks[1],
        np.roll(masks[0], 1, 0),
        np.roll(masks[0], 1, 1),
        np.roll(masks[0], 4, 1),
    ]
    for other in neighbours:
        assert abs(np.corrcoef(masks[0].ravel(), other.ravel())[0, 1]) < 0.01


def test_dropout_modes():
    x = mt.tensor(np.ones(100))
    assert nn.Dropout(0.5).eval()(x) is x
    assert not F.dropout(x, 1.0).numpy().any()
    runs = []
    for _ in range(2):
        mt.manual_seed(4)
        runs.append(F.dropout(x, 0.5).numpy())
    assert (runs[0] == runs[1]).all() and set(runs[0]) == {0, 2}
