import numpy as np
import pytest

import minitransformer as mt
from minitransformer.nn import functional as F

from ..helpers import assert_close, host, leaf
from ..kernels.comparing import fused_loss


@pytest.mark.parametrize("targets", [[2], [2, 0]])
def test_the_smoothed_loss_by_hand(device, targets):
    logits = mt.tensor(np.zeros((len(targets), 5)), device=device)
    assert F.label_smoothed_kl(logits, targets, 0.4).item() == pytest.approx(0.49698, abs=1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_the_loss_at_its_edges(device, fused):
    def loss(values, targets, smoothing):
        logits = leaf(values, device, np.float32)
        identity = mt.tensor(np.eye(3), dtype=np.float32, device=device)
        inputs = (logits, identity) if fused else (logits,)
        out = (fused_loss if fused else F.label_smoothed_kl)(*inputs, targets, smoothing, 0)
        out.backward()
        return out.item(), host(logits.grad)

    value, grad = loss(np.ones((2, 3)), [0, 0], 0.1)
    assert value == 0 and not grad.any()
    assert loss(np.log([[0.2, 0.3, 0.5]]), [1], 0.0)[0] == pytest.approx(-np.log(0.3), 1e-6)
    value, grad = loss([[0, 1e4, -1e4], [-1e4, -1e4, -1e4]], [2, 0], 0.1)
    assert value == pytest.approx(18000, 1e-4)
    assert_close(grad, [[0, 0.9, -0.9], [0, 0, 0]])


def test_a_padding_id_outside_the_vocabulary_is_refused():
    with pytest.raises(mt.InputError, match="pad_id 4 is not among 4 ids"):
        F.label_smoothed_kl(np.zeros((1, 4)), [1], pad_id=4)


def test_cross_entropy_smooths_a_target_of_probabilities():
    logits = leaf(np.log([[0.25, 0.75]]))
    (loss := F.cross_entropy(logits, np.array([[1.0, 0.0]]), label_smoothing=0.2)).backward()
    assert_close(loss, -0.9 * np.log(0.25) - 0.1 * np.log(0.75), 1e-12)
    assert_close(logits.grad, [[0.25 - 0.9, 0.75 - 0.1]], 1e-12)


@pytest.mark.parametrize(("reduction", "expected"), [("mean", 5), ("sum", 10), ("none", [1, 9])])
def test_the_squared_error_keeps_its_inputs_dtype(reduction, expected):
    loss = F.mse_loss(leaf([1, 5], dtype=np.float32), np.array([2.0, 2.0]), reduction)
    assert loss.dtype == np.float32
    assert_close(loss, expected, 0)


def test_the_squared_error_refuses_to_broadcast():
    with pytest.raises(mt.InputError, match=r"\(2, 1\) against a target of shape \(2,\)"):
        F.mse_loss(leaf([[1], [3]]), [1.0, 3.0])


def test_a_loss_refuses_integer_predictions():
    with pytest.raises(mt.InputError, match="mse_loss needs floats, not int64"):
        F.mse_loss(mt.tensor([1], dtype=np.int64), [1.0])
