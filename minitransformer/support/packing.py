"""Many arrays as one, for work that costs by the call: a message between ranks, or a launch."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from .backend import Array, device_of, namespace
from .slots import replaceable


@replaceable
def pack(*parts: Array) -> Array:
    """The parts end to end, in float32."""
    flat = namespace(device_of(parts[0])).empty(sum(part.size for part in parts), np.float32)
    for view, part in zip(unpack(flat, [part.shape for part in parts]), parts, strict=True):
        view[...] = part
    return flat


def unpack(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Views of `flat`, one for each shape."""
    spans = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
    return [flat[a:b].reshape(shape) for (a, b), shape in zip(spans, shapes, strict=True)]
