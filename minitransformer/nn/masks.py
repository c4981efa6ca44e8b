"""Which keys a query may attend to. In a boolean mask, True means "may attend"."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd.tensor import raw
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError


def padding_mask(ids: Any, pad_id: int = 0) -> Array:
    """(batch, 1, 1, keys): hides the keys that are padding."""
    ids = raw(ids)
    return ((ids if backend.is_array(ids) else np.asarray(ids)) != pad_id)[:, None, None, :]


def causal_mask(length: int) -> np.ndarray:
    """(queries, keys): each position sees itself and what came before."""
    return np.tri(length, dtype=bool)


@dataclass(frozen=True)
class Mask:
    """An array mask, and a band around the diagonal: a key must pass both.

    `Mask(after=0)` is the causal mask, and `Mask(before=w, after=w)` a sliding window.
    """

    array: Array | None = None  # boolean, or floats to add; broadcasts to the scores
    before: int | None = None  # how many earlier positions a query sees; None for all
    after: int | None = None  # how many later ones; 0 makes attention causal
    offset: int = 0  # query i stands at key i + offset; keys − queries aligns the last of each
    positions: np.ndarray | None = None  # (batch, keys), if padding lies between a row's tokens

    def bias(self, scores: Array) -> Array:
        """What to add to the scores, (..., queries, keys): −∞ where a key is hidden, or else 0."""
        in_band = np.where(self.band(*scores.shape[-2:]), 0, -np.inf).astype(scores.dtype)
        bias = backend.on_device_of(scores, in_band)
        if self.array is None:
            return bias
        if self.array.dtype == bool:
            return np.where(self.array, bias, -np.inf)
        return (bias + self.array).astype(scores.dtype)

    def band(self, queries: int, keys: int) -> np.ndarray:
        """True where a key is near enough to a query. It broadcasts to (queries, keys)."""
        if (self.before, self.after, self.offset, queries) == (None, 0, 0, keys):
            return causal_mask(keys)
        if self.before is None and self.after is None:
            return np.ones((1, 1), bool)
        ahead = np.arange(keys) - np.arange(queries)[:, None] - self.offset  # of the key
        before, after = (np.inf if reach is None else reach for reach in (self.before, self.after))
        return (-before <= ahead) & (ahead <= after)


def sliding_window_mask(length: int, window: int, causal: bool = False) -> np.ndarray:
    """(queries, keys): each position sees itself and `window` positions to each side."""
    if window < 0:
        raise InputError(f"window must not be negative, but is {window}")
    return Mask(before=window, after=0 if causal else window).band(length, length)
