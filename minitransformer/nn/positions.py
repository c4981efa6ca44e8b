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


def token_positions(real: np.ndarray) -> np.ndarray:
    """Each token's position, which is the number of real ones before it: (batch or 1, length)."""
    columns = np.arange(real.shape[1])
    so_far = real.cumsum(axis=1)
    positions = np.where(real, so_far - 1, columns - (so_far == 0).sum(axis=1, keepdims=True))
    return columns[None] if (positions == columns).all() else np.maximum(positions, 0)
