"""Masks that the paper does not need: sliding windows, and padding between tokens."""

import numpy as np

from ..support.errors import InputError
from .masks import Mask
from .positions import token_positions


def sliding_window_mask(length: int, window: int, causal: bool = False) -> np.ndarray:
    """(queries, keys): each position sees itself and `window` positions to each side."""
    if window < 0:
        raise InputError(f"window must not be negative, but is {window}")
    band, everything = Mask(before=window, after=0 if causal else window), slice(0, length)
    return band.bias(everything, everything, np.zeros(0)) == 0


def across_gaps(real: np.ndarray, window: int | None, causal: bool, start: int) -> Mask:
    """Self-attention's mask, where padding lies between tokens, as after a padded prompt.

    Columns then do not measure distance. `real` is (batch, keys), and the queries are from `start`.
    """
    visible = real[:, None, None, :]
    positions = token_positions(real) + real.argmax(axis=1)[:, None]  # as if it were taken out
    if window is not None:
        distances = abs(positions[:, None, start:, None] - positions[:, None, None])
        visible = visible & (distances <= window)
    return Mask(visible, None, 0 if causal else None, start, positions)
