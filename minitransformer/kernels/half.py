"""16-bit inputs to the readable rules: store in 16 bits, but sum in float32."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..backend import Array

# A GPU's 2-D product already sums in float32, and is the reason to use 16 bits at all.
NATIVE = {"cuda": {"linear", "linear_kl", "adam"}, "cpu": {"adam"}}
STAY_WIDE = {"label_smoothed_kl", "linear_kl"}  # a loss, and so its scale, stays in float32


def is_half(x: Any) -> bool:
    return hasattr(x, "dtype") and x.dtype.itemsize == 2 and x.dtype.kind in "fV"


def needs_float32(name: str, device: str, first: Array) -> bool:
    return is_half(first) and name not in NATIVE[device]


def widen(x: Any) -> Any:
    return x.astype(np.float32) if is_half(x) else x


def in_float32(rule: Callable[..., Any], arrays: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Run `rule` on float32 copies, and round its value and gradients back."""
    dtype = arrays[0].dtype
    result = rule(*map(widen, arrays), **options)
    if not isinstance(result, tuple) or not callable(result[1]):
        return result  # a helper with no pullback
    value, pullback = result
    shapes = [getattr(x, "shape", None) for x in arrays]

    def narrow_pullback(grad: Array) -> tuple[Array, ...]:
        # A gradient that the graph still has to sum down stays wide until then.
        pairs = zip(pullback(widen(grad)), shapes, strict=True)
        return tuple(g.astype(dtype) if g is not None and g.shape == s else g for g, s in pairs)

    return value if rule.__name__ in STAY_WIDE else value.astype(dtype), narrow_pullback
