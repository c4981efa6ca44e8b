"""The test of a large array: move all of its elements at once, along a random direction.

The slope must be the gradient's dot product with that direction. If it is not, one of the array's
halves is off too, and so on down to one element, which then gets the full test.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from ..autograd.tensor import Tensor
from .rounds import Fault, Round
from .slopes import Line

STEPS = 1e-6, 1e-7, 1e-8, 1e-9, 1e-4  # a direction crosses many kinks, unless its step is small
CLOSER = 0.01  # of an element's tolerance, since one wrong element is a small part of the whole


class Reading(NamedTuple):
    numeric: float
    gap: float  # from what backward says
    is_right: bool


class Directions:
    def __init__(self, test: Round, served: Counter[float]) -> None:
        self.test, self.served = test, served  # how often each step has been decisive

    def test_array(self, x: Tensor) -> None:
        test, line = self.test, self.test.slopes.random_line(x)
        reading = None if test.noise else self.read(line)
        if reading and reading.is_right:
            return
        if reading and test.faults and abs(reading.gap) > test.rtol * test.scale_of(line):
            test.faults[x] = Fault(line, reading.numeric)  # the first one has ruled out noise
            return
        if reading or not np.isfinite(line.part_of(test.analytic)):
            self.test_element(self.worst_element(line, reading.gap if reading else 0.0))
        if x not in test.faults:
            test.second_test(line)

    def test_element(self, line: Line) -> None:
        reading = self.read(line, is_part=True)
        if reading and not reading.is_right and abs(reading.gap) > 0.001 * abs(reading.numeric):
            self.test.blame(Fault(line, reading.numeric))
        else:
            self.test.test_element(line)

    def read(self, line: Line, is_part: bool = False) -> Reading | None:
        """By the first step that is decisive. A kink shows as two sides that differ."""
        test, claimed, scale = self.test, line.part_of(self.test.analytic), self.test.scale_of(line)
        for step in sorted(STEPS, key=lambda step: -self.served[step]):
            rounding = test.rounding / step + test.own_rounding
            is_sharp = rounding <= 1e-4 * (scale if scale > 1e-9 * test.top else test.top)
            if not (is_sharp or is_part or test.atol is not None):
                continue
            left, right = test.slopes.sides(line, step)
            numeric = float((left + right) @ test.upstream) / 2
            bend = (right - left) @ test.upstream
            room = CLOSER * test.rtol * scale + 2 * rounding + (test.atol or 0)
            is_right = abs(gap := numeric - claimed) <= room
            if is_right and not is_part:
                test.accept(line, (left + right) / 2, test.slopes.rounding / step, room)
            if is_right or abs(gap) > 2 * abs(bend) + room:
                self.served[step] += 1
                return Reading(numeric, gap, is_right)
        return None

    def worst_element(self, line: Line, gap: float) -> Line:
        """The gaps of two halves add up to the whole's, so only one half needs measuring."""
        flat, start, stop = np.ravel(line.direction), 0, line.x.size
        if len(broken := np.flatnonzero(~np.isfinite(self.test.analytic[line.x]))):
            start, stop = broken[0], broken[0] + 1
        while stop - start > 1:
            middle, part = (start + stop) // 2, np.zeros(flat.shape)
            part[start:middle] = flat[start:middle]
            reading = self.read(line._replace(direction=part.reshape(line.x.shape)), is_part=True)
            first = reading.gap if reading else 0.0
            is_first = abs(first) >= 0.5 * abs(gap - first)
            start, stop, gap = (start, middle, first) if is_first else (middle, stop, gap - first)
        return Line(line.x, tuple(map(int, np.unravel_index(start, line.x.shape))))
