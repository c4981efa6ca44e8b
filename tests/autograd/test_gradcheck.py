import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import rules

from ..helpers import leaf


def scaled_softmax(factor):
    @mt.op
    def softmax(x):
        p, pullback = rules.softmax(x, axis=-1)
        return p, lambda grad: (factor * pullback(grad)[0],)

    return softmax


@pytest.mark.parametrize("factor", [0.0, 1.0005, 0.9995, np.nan])
def test_a_wrong_pullback_fails(factor):
    x = leaf([[0.1, -0.7, 1.2]])
    assert mt.gradcheck(scaled_softmax(1.0), [x])
    with pytest.raises(mt.GradcheckError):
        mt.gradcheck(scaled_softmax(factor), [x])


def test_a_failure_names_the_input_the_element_and_both_values():
    @mt.op
    def dot(x, y):
        return (x * y).sum(), lambda grad: (grad * y, grad * x * np.array([1, 2]))

    with pytest.raises(AssertionError, match=r"input 1, element \(1,\)") as failure:
        mt.gradcheck(dot, [leaf([1.0, 2.0]), leaf([3.0, 4.0])])
    words = str(failure.value).splitlines()[0].replace(",", "").split()
    assert float(words[words.index("gives") + 1]) == pytest.approx(2 * float(words[-1]))


def test_a_detached_path_fails():
    with pytest.raises(mt.GradcheckError):
        mt.gradcheck(lambda x: x.detach() * 2, [leaf([1.0])])


def test_float32_parameters_are_checked_in_float64_and_left_as_they_were():
    layer, x = nn.Linear(3, 2), mt.tensor(np.ones((2, 3), np.float32))
    data = layer.weight.data
    assert mt.gradcheck(lambda *_: layer(x).tanh(), layer.parameters()).elements == 8
    assert layer.weight.data is data and layer.weight.grad is None


def test_it_cannot_pass_by_checking_nothing():
    assert mt.gradcheck(lambda x: x.sin(), [mt.tensor([1.0, 2.0])]).elements == 2
    with pytest.raises(ValueError, match="nothing to check"):
        mt.gradcheck(lambda x: x * 1.0, [mt.tensor([1, 2])])
    with pytest.raises(TypeError, match="sequence of Tensors"):
        mt.gradcheck(lambda x: x, leaf([1.0]))
