"""The log-probability that a model gives the tokens that really came."""

from typing import Any

import numpy as np

from ..kernels.models import output_in_two_steps
from ..nn import functional as F
from ..support.errors import InputError

LOGITS = 1 << 22  # at a time, since they are by far a model's largest array
FEWEST_ROWS = 64  # or reading the generator's weights would take most of the time


def log_probabilities(model: Any, inputs: list[Any], targets: np.ndarray) -> np.ndarray:
    """`targets` belong to the last positions of `model(*inputs)`."""
    states, to_logits = output_in_two_steps(model, *inputs)
    rows, ids = states[:, -targets.shape[1] :].reshape(targets.size, -1), targets.ravel()
    size = max(LOGITS // model.config.vocab_size, FEWEST_ROWS)
    spans = (slice(start, start + size) for start in range(0, len(ids), size))
    found = [-F.cross_entropy(to_logits(rows[x]), ids[x], reduction="none").numpy() for x in spans]
    if np.isnan(log_p := np.concatenate(found)).any():
        raise InputError("the model's outputs are not finite; its weights are damaged")
    return log_p.reshape(targets.shape)
