"""Random streams, and the hash that dropout draws from.

Each dropout call takes one seed from the current stream. Its mask is a pure function of
that seed and an element's place, so it is equal on every device and never has to be saved.
"""

import contextlib
import math
from collections.abc import Iterator
from contextvars import ContextVar

import numpy as np

from .backend import Array, namespace

_default = np.random.default_rng()
_stream: ContextVar[np.random.Generator] = ContextVar("stream", default=_default)


def generator() -> np.random.Generator:
    return _stream.get()


def manual_seed(seed: int | list[int]) -> None:
    """Make initial weights and dropout masks repeat from here on."""
    generator().bit_generator.state = np.random.default_rng(seed).bit_generator.state


@contextlib.contextmanager
def using(seed: int | list[int] | np.random.Generator) -> Iterator[None]:
    """Draw from a stream of one's own, in this thread only."""
    token = _stream.set(np.random.default_rng(seed))
    try:
        yield
    finally:
        _stream.reset(token)


def new_seed(rate: float) -> int:
    """A seed for one dropout mask. Dropout that is off draws nothing."""
    return int(generator().integers(2**63)) if rate else 0


def threshold(rate: float) -> int:
    """An element is dropped when its 16 random bits are below this."""
    return min(round(rate * 2**16), 2**16 - 1)


def keep_scale(rate: float) -> float:
    """What kept elements are multiplied by, so that dropout leaves the mean alone."""
    return min(1 / (1 - rate), 2.0**16) if rate < 1 else 0.0


def keep_mask(seed: int, rate: float, shape: tuple[int, ...], device: str) -> Array:
    """True for the elements that dropout keeps."""
    *leading, width = shape or (1,)
    rows = namespace(device).arange(math.prod(leading), dtype=np.uint64)
    return keep_block(seed, rate, rows, slice(0, width), width, device).reshape(shape)


def keep_block(
    seed: int, rate: float, rows: Array, columns: slice, width: int, device: str
) -> Array:
    """Some rows and columns of a mask that is `width` wide. `rows` holds uint64 numbers."""
    # One 64-bit word serves four neighbouring elements.
    words = namespace(device).arange(columns.start // 4, -(-columns.stop // 4), dtype=np.uint64)
    z = rows[..., None] * np.uint64(-(-width // 4)) + words
    # SplitMix64 (Steele, Lea and Flood, 2014). The CUDA kernels have the same lines.
    z *= np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(seed)
    z ^= z >> np.uint64(30)
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> np.uint64(27)
    z *= np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    first = columns.start % 4
    bits = z.view(np.uint16)[..., first : first + columns.stop - columns.start]
    return bits >= np.uint16(threshold(rate))
