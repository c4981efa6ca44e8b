"""gradcheck on a module checks its parameters too, and leaves the module as it was."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn

X = np.random.default_rng(0).standard_normal((2, 3))


class Scale(nn.Module):
    def __init__(self, factor):
        self.factor, self.weight = factor, nn.Parameter([1.0, 2.0, 3.0])
        self.register_buffer("calls", np.zeros((), int))
        self.register_buffer("mean", np.zeros(3, np.float32))

    def forward(self, x):
        self.calls.data += 1
        self.mean = x.detach().mean(0)
        return mt.op(lambda x, w: (x * w, lambda g: (g * w, self.factor * g * x)))(x, self.weight)


@pytest.mark.parametrize("given", [lambda module: module, lambda module: module.forward])
def test_a_wrong_weight_gradient_is_named(given):
    with pytest.raises(mt.GradcheckError, match=r"^1\.weight, element \(0,\)"):
        mt.gradcheck(given(nn.Sequential(nn.Linear(3, 3), Scale(2))), [X])


@pytest.mark.parametrize("order", [1, 2])
def test_a_right_module_passes_and_is_left_as_it_was(order):
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), Scale(1))
    model[0].bias.requires_grad, before = False, model.state_dict()
    assert mt.gradcheck(model, [X], order).elements >= 6 + 9 + 3
    for name, x in model.state_dict().items():
        np.testing.assert_array_equal(x, before[name], strict=True)
    assert [x.requires_grad for x in model.parameters()] == [True, False, True]
    assert all(x.grad is None for x in model.parameters())


def test_a_module_of_ids_has_only_its_weights_to_check():
    assert mt.gradcheck(nn.Embedding(4, 2), [np.array([1, 3])]).elements == 8
