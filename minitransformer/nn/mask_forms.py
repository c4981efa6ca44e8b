"""Every form in which a mask may be given, made into one: a Mask on the right device."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor, raw
from ..support import backend
from ..support.errors import InputError
from ..support.modes import paused
from .masks import Mask


def as_mask(given: Any, scores: tuple[int, ...], like: Tensor, in_layer: bool = False) -> Mask:
    """It broadcasts to the shape `scores`, and is on the device of `like`."""
    band = given if isinstance(given, Mask) else Mask(given)
    for reach in (band.before, band.after):
        if reach is not None and reach < 0:
            raise InputError(f"a mask's band must not be negative, but is {reach}")
    if band.array is None:
        return band
    array = band.array
    if not (isinstance(array, Tensor) and (array.level or (array.node and paused.get() < 0))):
        array = raw(array) if backend.is_array(raw(array)) else np.asarray(array)
    if array.dtype != bool and not backend.is_float(array.dtype):
        raise InputError(
            f'a mask must be boolean (True means "may attend") or float (added to the scores), '
            f"not {array.dtype}"
        )
    shape = array.shape
    may_be_padding = len(scores) > 2 and shape == (scores[0], scores[-1])
    as_padding = f"mask[:{', None' * (len(scores) - 2)}, :]"
    if may_be_padding and scores[0] == scores[-2] and looks_like_padding(raw(array)):
        as_scores = f"mask[{', '.join(['None'] * (len(scores) - 2))}]"
        raise InputError(
            f"a mask of shape {shape} could be (batch, keys) or (queries, keys) here, and looks "
            f"like padding; give {as_padding} for padding, or {as_scores} for the other"
        )
    if in_layer and array.ndim == 3:
        array = array[:, None]  # (batch, queries, keys): the same for every head
    if array.ndim < len(scores):
        array = array.reshape((1,) * (len(scores) - array.ndim) + array.shape)
    if array.ndim > len(scores) or any(
        a not in (1, b) for a, b in zip(array.shape, scores, strict=True)
    ):
        advice = f"; for padding, give {as_padding}" if may_be_padding else ""
        raise InputError(
            f"a mask of shape {shape} does not broadcast to the scores, {scores}{advice}"
        )
    if isinstance(array, Tensor):
        return replace(band, array=array.to(like.device))
    return replace(band, array=backend.on_device_of(like, array))


def looks_like_padding(array: Any) -> bool:
    """Whether each row is seen and then hidden, and one is shorter than the row above it.

    No causal, banded or prefix mask is like that. Turned round, the same finds padding on the left.
    """
    array = backend.to_numpy(array)
    seen = array if array.dtype == bool else array == 0
    return any(
        x[:, 0].all() and (x[:, 1:] <= x[:, :-1]).all() and (x[1:] < x[:-1]).any()
        for x in (seen, seen[::-1, ::-1])
        if x.size
    )
