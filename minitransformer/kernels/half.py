"""16-bit inputs to the readable rules: store in 16 bits, but sum in float32."""

from collections.abc import Callable
from typing import Any

from ..support.backend import Array, is_half, widen

# A GPU's 2-D product already sums in float32, and is the reason to use 16 bits at all.
NATIVE = {"cuda": {"linear", "linear_kl"}, "cpu": set()}
NO_SUMS = {
    "adam_for_each",
    "squared_norm",
    "pack",
    "append",
    "take_rows",
    "decoder_layer",
}  # or they widen their own
STAY_WIDE = {"label_smoothed_kl", "linear_kl"}  # a loss, and so its scale, stays in float32


def needs_float32(name: str, device: str, first: Array) -> bool:
    return is_half(first) and name not in NATIVE[device] and name not in NO_SUMS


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
