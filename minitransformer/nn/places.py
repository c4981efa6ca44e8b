"""Where each token of a batch stands, and so which others it may attend to.

In the paper, token i is at position i. Two things change that: padding takes up no position, and
with a KV cache, the new tokens come after those that the cache has seen.
"""

from typing import Any, NamedTuple

import numpy as np

from ..autograd.tensor import Tensor
from ..support.backend import on_device_of
from .cache import Cache
from .masks import Mask


class Places(NamedTuple):
    real: np.ndarray  # (batch, tokens so far): False at the padding
    start: int = 0  # how many of them a cache has seen

    @classmethod
    def after(cls, cache: Cache | None, owner: Any, real: np.ndarray) -> "Places":
        """Of new tokens, which follow those that `owner` has put into the cache."""
        if cache is None:
            return cls(real)
        (so_far,) = cache.extend(owner, Tensor(real), axis=1)
        return cls(so_far.data, so_far.shape[1] - real.shape[1])

    @property
    def positions(self) -> np.ndarray:
        """Of the new tokens: (batch or 1, length)."""
        return token_positions(self.real)[:, self.start :]

    def mask(self, like: Tensor, causal: bool, window: int | None) -> Mask:
        """For self-attention, on the device of `like`. It hides the padding."""
        real, start, after = self.real, self.start, 0 if causal else window
        if real.all():
            return Mask(None, window, after, start)
        visible = real[:, None, None, :]
        if not has_gaps(real):
            return Mask(on_device_of(like, visible), window, after, start)
        # Columns do not measure distance across a gap, as after a padded prompt.
        positions = token_positions(real) + real.argmax(axis=1)[:, None]
        if window is not None:
            distances = abs(positions[:, None, start:, None] - positions[:, None, None])
            visible = visible & (distances <= window)
        return Mask(on_device_of(like, visible), None, 0 if causal else None, start, positions)


def token_positions(real: np.ndarray) -> np.ndarray:
    """Each token's position, which is the number of real ones before it: (batch or 1, length)."""
    columns = np.arange(real.shape[1])
    so_far = real.cumsum(axis=1)
    positions = np.where(real, so_far - 1, columns - (so_far == 0).sum(axis=1, keepdims=True))
    return columns[None] if (positions == columns).all() else np.maximum(positions, 0)


def has_gaps(real: np.ndarray) -> bool:
    """Whether padding lies between the tokens of a row."""
    return bool((real[:, 1:] & ~real[:, :-1] & (real.cumsum(axis=1)[:, :-1] > 0)).any())
