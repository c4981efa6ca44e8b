"""What surrounds an update: its step number, its rate and the saved state."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import optim

from ..helpers import assert_close, leaf


def stepped(kind=optim.Adam, lr=0.1, dtype=np.float64):
    x = leaf([1.0, 2.0], dtype=dtype)
    optimizer = kind([x], lr)
    (x * 1e-4).sum().backward()
    optimizer.step()
    return x, optimizer


def test_a_schedule_counts_steps_from_one():
    x, optimizer = stepped(optim.SGD, lambda step: 1000.0 * step)
    optimizer.step()
    assert_close(x, [0.7, 1.7])


@pytest.mark.parametrize("rate", [-0.1, np.nan, np.inf])
def test_a_schedule_that_gives_a_bad_rate_is_refused(rate):
    with pytest.raises(mt.InputError, match="lr must be finite"):
        stepped(lr=lambda step: rate)


def test_a_saved_state_is_a_copy():
    _, optimizer = stepped()
    saved = optimizer.state_dict()
    before = saved["0.mean"].copy()
    optimizer.step()
    assert np.array_equal(saved["0.mean"], before)


def test_a_loaded_state_keeps_float32_averages_for_float16_weights():
    saved = stepped(dtype=np.float16)[1].state_dict()
    _, optimizer = stepped(dtype=np.float16)
    optimizer.load_state_dict(saved)
    assert saved["0.square"].all()  # it would be 0 in float16
    assert np.array_equal(optimizer.state_dict()["0.square"], saved["0.square"])


def test_a_state_of_another_shape_is_refused():
    _, optimizer = stepped()
    with pytest.raises(mt.InputError, match=r"0\.mean must have shape"):
        optimizer.load_state_dict(optimizer.state_dict() | {"0.mean": np.zeros(1)})
