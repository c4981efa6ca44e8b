"""Which keys a query may attend to. In a boolean mask, True means "may attend"."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd.tensor import raw
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError


@dataclass(frozen=True)
class Mask:
    """An array mask, and a band around the diagonal: a key must pass both.

    Giving the band as two numbers spares a long sequence its (queries, keys) array.
    """

    array: Array | None = None  # boolean, or floats to add; broadcasts to the scores
    before: int | None = None  # how many earlier positions a query sees; None for all
    after: int | None = None  # how many later ones; 0 makes attention causal
    offset: int = 0  # query i stands at key i + offset; keys − queries aligns the last of each

    def bias(self, queries: slice, keys: slice, like: Array) -> Array:
        """What to add to a block of scores: −∞ where the key is hidden."""
        xp = backend.namespace(backend.device_of(like))
        bias = xp.zeros((1, 1), like.dtype)
        if self.array is not None:
            rows, columns = self.array.shape[-2:]  # an axis of length 1 stands for all
            block = self.array[..., queries if rows > 1 else ALL, keys if columns > 1 else ALL]
            bias = np.where(block, bias, -np.inf) if block.dtype == bool else bias + block
        if self.before is not None or self.after is not None:
            places = xp.arange(queries.start + self.offset, queries.stop + self.offset)
            ahead = xp.arange(keys.start, keys.stop) - places[:, None]
            if self.before is not None:
                bias = np.where(ahead >= -self.before, bias, -np.inf)
            if self.after is not None:
                bias = np.where(ahead <= self.after, bias, -np.inf)
        return bias if bias.dtype == like.dtype else bias.astype(like.dtype)


ALL = slice(None)


def padding_mask(ids: Any, pad_id: int = 0) -> Array:
    """(batch, 1, 1, keys): hides the keys that are padding."""
    ids = raw(ids)
    return ((ids if backend.is_array(ids) else np.asarray(ids)) != pad_id)[:, None, None, :]


def causal_mask(length: int) -> np.ndarray:
    """(queries, keys): each position sees itself and what came before."""
    return np.tri(length, dtype=bool)


def sliding_window_mask(length: int, window: int, causal: bool = False) -> np.ndarray:
    """(queries, keys): each position sees itself and `window` positions to each side."""
    if window < 0:
        raise InputError(f"window must not be negative, but is {window}")
    ahead = np.arange(length) - np.arange(length)[:, None]
    return (-window <= ahead) & (ahead <= (0 if causal else window))
