"""Muon (Jordan et al., 2024): momentum, made orthogonal, for the matrices inside the layers.

A matrix's gradient is mostly a few strong directions. Giving every direction the same step
lets the weak ones learn too, so fewer updates are needed.
"""

import math
from typing import Any

import numpy as np

from .. import nn
from ..autograd.tensor import Tensor
from ..nn.llama import Gated
from ..support import workers
from ..support.backend import Array
from .optimizers import AdamW

MOMENTUM = 0.95
QUINTIC = (3.4445, -4.7750, 2.0315)  # five rounds of it take 0.002 to 1 into 0.68 to 1.21
ADAM_RMS = 0.2  # the usual size of Adam's update, so that one rate serves both (Liu et al., 2025)


def orthogonalise(x: Array) -> Array:
    """For each matrix U·S·Vᵀ of a stack, about U·Vᵀ: an odd polynomial of it changes only S."""
    if x.shape[-2] > x.shape[-1]:  # so that x·xᵀ is the smaller square
        return orthogonalise(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    a, b, c = QUINTIC
    x = x / (np.sqrt((x * x).sum(axis=(-2, -1), keepdims=True)) + 1e-20)  # now S ≤ 1
    for _ in range(5):
        square = x @ x.swapaxes(-1, -2)
        x = a * x + (b * square + c * (square @ square.swapaxes(-1, -2))) @ x
    return x


def seams_of(model: nn.Module) -> dict[str, list[int]]:
    """For each weight that is a stack of matrices, the rows at which a new one begins."""
    seams = {}
    for name, module in model.named_modules():
        if isinstance(module, nn.MultiheadAttention):  # K and V may have fewer rows than Q
            rows, d = len(module.in_proj_weight), module.embed_dim
            seams[f"{name}.in_proj_weight"] = [d, (d + rows) // 2]
        elif isinstance(module, nn.blocks.Layer) and isinstance(module.activation, Gated):
            seams[f"{name}.linear1.weight"] = [len(module.linear1.weight) // 2]
    return seams


class Muon(AdamW):
    """`matrices` has the weights that Muon updates, by default all that have two axes.

    AdamW has the rest. A weight may be a stack of matrices, such as Q, K and V. So `matrices` may
    map each to its cuts, as `np.split` takes them: a number of parts, or a list of rows.
    """

    def __init__(self, *arguments: Any, matrices: Any = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        matrices = [x for x in self.groups if x.ndim == 2] if matrices is None else matrices
        self.matrices = matrices if isinstance(matrices, dict) else dict.fromkeys(matrices, 1)
        nn.checks.expect(all(x.ndim == 2 for x in self.matrices), "a matrix must have two axes")

    def update_all(
        self, live: list[Tensor], rates: list[float], decays: list[float], scale: Array
    ) -> None:
        def update_matrix(i: int) -> None:
            x = live[i]
            grad, mean = x.grad * scale, self.advance(x)["mean"]
            mean += (1 - MOMENTUM) * (grad - mean)
            ahead = grad + MOMENTUM * (mean - grad)  # Nesterov's look at the next mean
            x.data[...] *= 1 - rates[i] * decays[i]
            parts = (np.split(whole, self.matrices[x]) for whole in (x.data, ahead))
            for weight, direction in zip(*parts, strict=True):
                size = rates[i] * ADAM_RMS * math.sqrt(max(weight.shape))
                weight -= size * orthogonalise(direction)

        places = [i for i, x in enumerate(live) if x in self.matrices]
        workers.current().share(update_matrix, places)
        if rest := [x for x in zip(live, rates, decays, strict=True) if x[0] not in self.matrices]:
            live, rates, decays = map(list, zip(*rest, strict=True))
            super().update_all(live, rates, decays, scale)
