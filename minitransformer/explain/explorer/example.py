"""What `minitransformer explore` shows when it is given no model."""

from ...autograd.tensor import Tensor, tensor
from . import explore
from .page import Page


def a_small_layer() -> Page:
    return explore(forward)


def forward() -> Tensor:
    """It has a broadcast (`bias`) and a value that is used twice (`error`)."""
    x = tensor([[1.0, 2.0], [0.0, -1.0], [-1.0, 1.0]])
    wanted = tensor([[1.0, 0.0], [0.0, 1.0], [2.0, 1.0]])
    weight = tensor([[1.0, -1.0], [0.5, 2.0]], requires_grad=True)
    bias = tensor([1.0, -0.5], requires_grad=True)

    product = x @ weight
    scores = product + bias
    output = scores.relu()
    error = output - wanted
    squares = error * error
    loss = squares.sum()
    return loss
