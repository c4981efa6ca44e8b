"""The log-probability that a model gives the tokens that really came."""

from typing import Any

import numpy as np

from .. import nn
from ..autograd.tensor import Tensor
from ..nn import functional as F
from ..nn.module import is_built_in
from ..support.errors import InputError
from ..support.slots import replaceable
from .shortcuts import pieces


@replaceable
def log_probabilities(model: Any, inputs: list[np.ndarray], targets: np.ndarray) -> np.ndarray:
    """There is a target for each position of `model(*inputs)`."""
    *source, ids = inputs
    spans = pieces(model, *ids.shape)
    if len(spans) == 1 or not is_built_in(*model.modules()):
        return of_targets(model(*inputs), targets)
    cache = nn.Cache()
    found = [of_targets(model(*source, ids[:, x], cache=cache), targets[:, x]) for x in spans]
    return np.hstack(found)


def of_targets(logits: Tensor, targets: np.ndarray) -> np.ndarray:
    if np.isnan(log_p := -F.cross_entropy(logits, targets, reduction="none").numpy()).any():
        raise InputError("the model's outputs are not finite; its weights are damaged")
    return log_p
