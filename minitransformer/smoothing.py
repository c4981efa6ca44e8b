"""The label-smoothed target, described by a few numbers in place of a tokens × V array."""

import math
from typing import Any

import numpy as np

from .errors import InputError


class SmoothedTarget:
    """1 − ε for the right token, 0 for padding, and ε shared evenly among the others."""

    def __init__(self, ids: np.ndarray, vocab_size: int, smoothing: float, pad_id: int | None):
        others = vocab_size - (1 if pad_id is None else 2)
        if smoothing and others < 1:
            raise InputError(f"a vocabulary of {vocab_size} has no token to smooth towards")
        self.ids = ids  # (tokens,), on the host
        self.pad_id = -1 if pad_id is None else pad_id
        self.right = 1 - smoothing
        self.wrong = smoothing / others if smoothing else 0.0
        self.entropy = -x_log_x(self.right) - others * x_log_x(self.wrong)

    def shares(self, dtype: Any) -> np.ndarray:
        """Each token's weight in the mean: 0 for padding."""
        real = self.ids != self.pad_id
        return (real / max(real.sum(), 1)).astype(dtype)


def x_log_x(x: float) -> float:
    return x * math.log(x) if x else 0.0
