import numpy as np
import pytest

import minitransformer as mt
from minitransformer.nn import functional as F

from ..helpers import assert_close, host, leaf
from ..kernels.twins import fused_loss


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
