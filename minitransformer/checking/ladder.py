"""A second opinion: the slope of each output, from a ladder of steps.

A small step loses digits to rounding, and a large one to curvature, or steps over a kink. Where the
best step lies depends on f. So we climb from the smallest, measure the noise from how neighbouring
steps disagree, and stop where the estimates stop agreeing.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

RATIO = 3  # of each step to the one below it
ULP = np.finfo(float).eps
# Far enough for an input of size 1, unless rounding is bad. Much further, a solver may never end.
REACH = 1 / 16
WARM_UP = 3  # rungs that only measure the noise
OUT_OF_DOMAIN = ArithmeticError, AssertionError, ValueError  # as f may raise beyond its edge
SURE = 8  # a difference is real if it is this many times its estimated error


class Estimate(NamedTuple):
    slope: np.ndarray  # for each output
    error: np.ndarray


class Opinion(NamedTuple):
    centre: Estimate
    left: Estimate
    right: Estimate

    @property
    def has_kink(self) -> np.ndarray:
        """Whether each output has another slope on each side."""
        (left, left_error), (right, right_error) = self.left, self.right
        return abs(left - right) > SURE * (left_error + right_error) + 1e-3 * abs(left)


def change(moved: np.ndarray, value: np.ndarray) -> np.ndarray:
    """An output that stays infinite, as a mask's does, has not changed."""
    return np.where(moved == value, 0, moved - value)


def opinion(
    f: Callable[[float], np.ndarray], value: np.ndarray, size: float, rounding: np.ndarray
) -> Opinion:
    """On the slope at 0 of `f(step)`, which moves an input of this size. `value` is f(0)."""
    rungs, largest = [], abs(value[np.isfinite(value)]).max(initial=0)
    step = 16 * ULP * (size or 1e-6)
    while step < max(size, 1):
        step = (size + step) - size  # so that the input moves by exactly this much
        try:
            up, down = change(f(step), value), -change(f(-step), value)
        except OUT_OF_DOMAIN:
            break
        if not np.isfinite(up - down).all():
            break
        rungs.append(([step], up, down))
        step *= RATIO
        if step > REACH * max(size, 1) and abs(up + down).max() > 1e6 * ULP * largest:
            break
    if len(rungs) < WARM_UP + 3:
        return Opinion(*[Estimate(np.zeros(value.shape), np.full(value.shape, np.inf))] * 3)
    h, up, down = map(np.array, zip(*rungs, strict=True))
    is_flat = flat_beside_a_kink(up, down, rounding)
    up, down = np.where(is_flat, 0, up), np.where(is_flat, 0, down)
    rises = ((up + down) / 2, 2), (down, 1), (up, 1)
    return Opinion(*(climb(h, rise, order, rounding) for rise, order in rises))


def first_change(rises: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each output, the lowest rung at which it moves, and how far it moves there."""
    rung = np.where(rises.any(axis=0), (rises != 0).argmax(axis=0), len(rises))
    return rung, abs(np.take_along_axis(rises, np.minimum(rung, len(rises) - 1)[None], 0)[0])


def flat_beside_a_kink(up: np.ndarray, down: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Like ReLU just below 0. An output that is only rounded starts to move on both sides."""
    (above, rise), (below, fall) = first_change(up), first_change(down)
    is_sudden = np.where(above < below, rise, fall) > 100 * rounding
    is_one_sided = (abs(above - below) > 5) | (np.maximum(above, below) == len(up))
    return (np.minimum(above, below) > 0) & is_one_sided & is_sudden


def climb(h: np.ndarray, rises: np.ndarray, order: int, rounding: np.ndarray) -> Estimate:
    """`rises / h` is off by a multiple of h to this order, which Richardson's formula cancels."""
    slopes, gain = rises / h, (h[1:] / h[:-1]) ** order
    slopes = (gain * slopes[:-1] - slopes[1:]) / (gain - 1)
    # Rounding does not grow with the step, so any disagreement so far is a measure of it.
    start, least = first_change(rises)
    noise = np.maximum.accumulate(abs(np.diff(slopes, axis=0)) * h[:-2], axis=0)
    errors = (np.maximum(noise, np.where(start > 0, least, 0)) + rounding) / h[:-2]

    # An output that a step did not move cannot be steep.
    best = np.zeros(rounding.shape)
    error = np.where(start > 0, (least + rounding) / h[start - 1, 0], np.inf)
    is_climbing = np.ones(rounding.shape, bool)
    for rung, (slope, its_error) in enumerate(zip(slopes, errors, strict=False)):
        is_settled = error < 0.01 * abs(best)
        is_climbing &= ~is_settled | (abs(slope - best) <= SURE * error)
        is_ready = rung >= np.minimum(start + WARM_UP, len(errors) - 1)
        is_better = is_climbing & is_ready & (its_error < error)
        best, error = np.where(is_better, slope, best), np.where(is_better, its_error, error)
    return Estimate(best, error)
