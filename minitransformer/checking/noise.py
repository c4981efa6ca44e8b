"""How noisy a function is: the size of the small jumps in its value.

A float32 inside it makes such jumps, and so do a cancellation and a solver that stops early. A
small step can fall between two of them, and see a slope that the function as a whole does not have.

So we zoom in on the roughest stretch of a line. Curvature fades fast as we do, and a kink fades
with the stretch. Only a jump keeps its size.
"""

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from .ladder import REACH, ULP

ORDER, WEIGHT = 6, 10  # such a difference all but removes a smooth curve, and has a jump 10 times
LARGEST = 1e-4  # of f's size; a larger jump is part of what f means


def jumps_of(f: Callable[[float], float], least: float) -> float:
    """Or 0, if there is none above `least`. A step of 1 moves each input by about its own size."""
    centre, spacing, size = Fraction(0), Fraction(REACH) / ORDER, 1.0  # exact, so points repeat
    jumps: list[float] = []
    while spacing > 1e-14:
        values = np.array([f(float(centre + i * spacing)) for i in range(-ORDER, ORDER + 1)])
        if not np.isfinite(values).all():  # it left f's domain
            centre, spacing, jumps = Fraction(0), spacing / 27, []
            continue
        size, roughness = max(size, abs(values).min()), abs(np.diff(values, ORDER)) / WEIGHT
        jumps.append(jump := float(roughness.max()))
        of_inputs = abs(np.diff(values)).max() / float(spacing)
        if jump <= max(least, ULP * (32 * abs(values).max() + 2 * of_inputs)):
            break
        if len(jumps) > 3 and jumps[-4] < 4 * jump and jump < LARGEST * size:
            # Where f is far larger than at the start, so is its rounding.
            return float(np.median(jumps[-4:])) * min(1, max(abs(f(0.0)), 1) / size)
        centre, spacing = centre + (int(roughness.argmax()) - ORDER // 2) * spacing, spacing / 3
    return 0.0
