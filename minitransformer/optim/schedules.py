"""Learning rates as functions of the step, which counts from 1."""

import math

from ..nn.checks import expect


def noam_rate(step: int, d_model: int, factor: float = 1.0, warmup: int = 4000) -> float:
    """Rises in a line for `warmup` steps, then falls as 1/√step. Steps count from 1."""
    expect(step >= 1 and warmup >= 1, f"step ({step}) and warmup ({warmup}) count from 1")
    return float(factor * d_model**-0.5 * min(step**-0.5, step * warmup**-1.5))


def cosine_rate(step: int, peak: float, warmup: int, end: int, floor: float = 0.0) -> float:
    """Rises in a line to `peak`, falls to `floor` along half a cosine by step `end`, and stays."""
    expect(step >= 1 and warmup >= 1, f"step ({step}) and warmup ({warmup}) count from 1")
    if step <= warmup:
        return peak * step / warmup
    done = min((step - warmup) / max(end - warmup, 1), 1)
    return floor + (peak - floor) * (1 + math.cos(math.pi * done)) / 2
