"""The label-smoothed target, described by a few numbers in place of a tokens × V array."""

import math

import numpy as np

from ..support.backend import Array, on_device_of
from ..support.errors import InputError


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
        self.tokens = max(int((ids != self.pad_id).sum()), 1)  # what the mean divides by

    def dot(self, log_p: Array) -> Array:
        """Σ t·log p for each row. t takes only two values besides 0, so this has a closed form."""
        rows = on_device_of(log_p, np.arange(len(self.ids)))
        total = (self.right - self.wrong) * log_p[rows, on_device_of(log_p, self.ids)]
        if self.wrong:
            all_but_padding = np.where(self.columns(log_p) == self.pad_id, 0, log_p)
            total = total + self.wrong * all_but_padding.sum(axis=-1)
        return total

    def subtracted_from(self, p: Array) -> Array:
        """p − t."""
        columns = self.columns(p)
        others = np.where(columns == self.pad_id, p, p - self.wrong)
        return np.where(columns == on_device_of(p, self.ids)[:, None], p - self.right, others)

    def without_padding(self, rows: Array) -> Array:
        """Zero the rows whose target is padding. Multiplying by 0 would let a NaN through."""
        real = (self.ids != self.pad_id).reshape(-1, *[1] * (rows.ndim - 1))
        return np.where(on_device_of(rows, real), rows, 0)

    @staticmethod
    def columns(like: Array) -> Array:
        return on_device_of(like, np.arange(like.shape[-1]))


def x_log_x(x: float) -> float:
    return x * math.log(x) if x else 0.0
