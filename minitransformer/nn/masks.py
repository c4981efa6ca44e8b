"""Which keys a query may attend to. In a boolean mask, True means "may attend"."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd.tensor import raw
from ..support import backend
from ..support.backend import Array

ALL = slice(None)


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

    def bias(self, queries: slice, keys: slice, like: Array) -> Array:
        """What to add to a block of scores: −∞ where the key is hidden."""
        bias = backend.on_device_of(like, np.zeros((1, 1), like.dtype))
        if self.array is not None:
            block = self.block(queries, keys)
            bias = np.where(block, bias, -np.inf) if block.dtype == bool else bias + block
        if self.after is not None:
            visible = keys_up_to(self.offset + self.after, queries, keys)
            bias = np.where(backend.on_device_of(like, visible), bias, -np.inf)
        if self.before is not None:
            too_early = keys_up_to(self.offset - self.before - 1, queries, keys)
            bias = np.where(backend.on_device_of(like, too_early), -np.inf, bias)
        return bias.astype(like.dtype)

    def block(self, queries: slice, keys: slice) -> Array:
        """That part of the array. An axis of length 1 stands for all."""
        array: Array = self.array
        rows, columns = array.shape[-2:]
        return array[..., queries if rows > 1 else ALL, keys if columns > 1 else ALL]


def keys_up_to(shift: int, queries: slice, keys: slice) -> np.ndarray:
    """A block of the causal mask, shifted so that query i sees the keys up to i + shift."""
    rows, columns = queries.stop - queries.start, keys.stop - keys.start
    shift = min(max(shift + queries.start - keys.start, -rows), columns)  # now within the block
    top, left = max(shift, 0), max(-shift, 0)
    whole = causal_mask(max(top + rows, left + columns))
    return whole[top : top + rows, left : left + columns]


def has_gaps(real: np.ndarray) -> bool:
    """Whether padding lies between the tokens of a row, which bands.py then deals with."""
    return bool((real[:, 1:] & ~real[:, :-1] & (real.cumsum(axis=1)[:, :-1] > 0)).any())
