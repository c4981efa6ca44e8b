"""Positional encoding (section 3.5). Attention alone cannot tell one order from another."""

import numpy as np


def sinusoidal_positions(length: int, d_model: int, start: int = 0) -> np.ndarray:
    """The encoding of `length` positions in a row: (length, d_model)."""
    return sinusoids(np.arange(start, start + length), d_model)


def sinusoids(positions: np.ndarray, d_model: int) -> np.ndarray:
    """(..., d_model): PE[p, 2i] = sin(p / 10000^(2i/d)), and PE[p, 2i+1] is the cosine."""
    position, feature = positions[..., None], np.arange(d_model)
    angle = position / 10000 ** (feature // 2 * 2 / d_model)
    return np.where(feature % 2 == 0, np.sin(angle), np.cos(angle)).astype(np.float32)
