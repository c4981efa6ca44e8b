"""From logits to the log-probability of the tokens that really came."""

import numpy as np

from ..autograd.tensor import Tensor
from ..nn import functional as F
from ..support.errors import InputError

ROWS = 256  # at a time, since a softmax makes arrays as large as its input


def log_probabilities(logits: Tensor, targets: np.ndarray) -> np.ndarray:
    rows, ids = logits.reshape(targets.size, -1), targets.ravel()
    spans = (slice(start, start + ROWS) for start in range(0, len(ids), ROWS))
    found = [F.log_softmax(rows[x])[np.arange(len(ids[x])), ids[x]].numpy() for x in spans]
    if np.isnan(log_p := np.concatenate(found)).any():
        raise InputError("the model's outputs are not finite; its weights are damaged")
    return log_p.reshape(targets.shape)
