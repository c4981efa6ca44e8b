"""From logits to the log-probability of the tokens that really came."""

import numpy as np

from ..autograd.tensor import Tensor
from ..nn import functional as F

ROWS = 256  # at a time, since a softmax makes arrays as large as its input


def log_probabilities(logits: Tensor, targets: np.ndarray) -> np.ndarray:
    rows, ids = logits.reshape(targets.size, -1), targets.ravel()
    spans = (slice(start, start + ROWS) for start in range(0, len(ids), ROWS))
    losses = [F.cross_entropy(rows[span], ids[span], reduction="none").numpy() for span in spans]
    return -np.concatenate(losses).reshape(targets.shape)
