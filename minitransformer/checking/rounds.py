"""One upstream gradient, against finite differences along each line that it is given.

An element first gets the guide's central difference. That is decisive if it agrees with backward,
and rounding is too small to hide an error. Otherwise ladder.py decides. Before a gradient is
blamed, we look for noise, and for kinks that are too close to see.
"""

import functools
from typing import NamedTuple

import numpy as np

from ..autograd.gradcheck import ATOL, agree
from ..autograd.tensor import Tensor
from ..autograd.trials import GradcheckError
from . import noise
from .ladder import REACH, SURE, ULP, Opinion
from .slopes import Line, Slopes

HIDDEN = 10  # an output's part in a sum is unchecked if it is under this many tolerances
OUTSIDE = "That is outside the slopes on both sides of the kink there"
TOO_CLOSE = "f has kinks so close by that a step which avoids them is lost in rounding"


class Fault(NamedTuple):
    line: Line
    numeric: float
    cause: str = ""


class Round:
    def __init__(
        self, slopes: Slopes, upstream: np.ndarray, rtol: float, atol: float | None
    ) -> None:
        self.slopes, self.trial, self.upstream = slopes, slopes.trial, upstream
        self.rtol, self.atol = rtol, atol
        self.faults: dict[Tensor, Fault] = {}  # the first of each input
        self.doubts: dict[Tensor, str] = {}
        self.max_error = 0.0
        self.rounding = 2 * float(np.hypot.reduce(upstream * slopes.rounding, initial=0))
        self.noise = 0.0  # of Σ upstream·f beyond that, once it has been found
        self.hidden = np.zeros(upstream.shape, bool)  # outputs that this round does not check
        self.largest = np.full(upstream.shape, 1e-290)  # each output's steepest slope
        self.kinks: list[Line] = []
        self.ask_backward()

    def ask_backward(self) -> None:
        self.analytic = self.trial.gradients(self.upstream.reshape(self.trial.value.shape))
        sizes = {x: abs(grad[np.isfinite(grad)]) for x, grad in self.analytic.items()}
        self.tops = {x: size.max(initial=0) for x, size in sizes.items()}
        self.top, every = max(self.tops.values()), np.concatenate([*sizes.values()])
        every = every[every > 1e-12 * self.top]
        self.typical = np.quantile(every, 0.25, method="lower") if every.size else 0.0
        # Backward rounds too.
        top = self.top if self.rounding else max(self.top, 1)
        self.own_rounding = 8 * ULP * (top + self.trial.residue)

    def begin(self, x: Tensor) -> None:
        """A gradient of zeros agrees with any step that noise hides."""
        if self.tops[x] or self.noise or self.faults or not x.size:
            return
        if self.slopes.change([self.slopes.random_line(x)], REACH) @ self.upstream:
            self.finds_noise(0.0)

    def test_element(self, line: Line) -> None:
        if self.noise or not self.first_test(line):
            self.second_test(line)

    def first_test(self, line: Line) -> bool:
        column, step = self.slopes.central(line), self.slopes.step(line)
        numeric, error = float(column @ self.upstream), self.rounding / step
        scale = max(abs(numeric), 0.1 * self.typical) if self.top or numeric else 0.1
        is_sharp = self.atol is not None or error <= 1e-4 * scale
        room = error + (self.atol or 0)
        if not (is_sharp and agree(line.part_of(self.analytic), numeric, self.rtol, room)):
            return False
        self.accept(line, column, self.slopes.rounding / step, self.rtol * abs(numeric) + error)
        return True

    def second_test(self, line: Line) -> None:
        opinion, claimed = self.opinion_on([line]), line.part_of(self.analytic)
        numeric, error = self.projected(*opinion.centre)
        scale = self.scale_of(line)
        is_central = agree(claimed, numeric, self.rtol, 1e-9 * abs(claimed))
        if opinion.has_kink.any() and np.isfinite(claimed) and not is_central:
            return self.at_a_kink(line, opinion)
        if not np.isfinite(error):
            return self.undecided(line, "f is not finite on both sides of this point")
        room = error if line.is_element else error + self.rtol * scale  # its terms may cancel
        if not agree(claimed, numeric, self.rtol, room):
            return self.blame(Fault(line, numeric))
        is_vague = error > max(0.01 * abs(numeric), 0.01 * scale, ATOL)
        is_zero = scale <= 100 * ULP * max(self.top, 1) and not self.noise
        is_lost = error > 0.1 * max(abs(numeric), scale) and not is_zero
        if (is_vague or is_lost) and error > 1.1 * (self.atol or 0):
            cause = f"the slope is known only to ±{error:.2g}, from a jump or from rounding"
            return self.undecided(line, cause)
        self.accept(line, *opinion.centre, self.rtol * abs(numeric) + error)

    def opinion_on(self, lines: list[Line]) -> Opinion:
        if self.noise or lines[1:]:
            return self.slopes.along(lines, self.noise / np.linalg.norm(self.upstream))
        return self.slopes.second_opinion(lines[0])

    def scale_of(self, line: Line) -> float:
        """How large a slope along such a line is."""
        if line.is_element:
            return float(self.tops[line.x])
        return float(np.hypot.reduce(np.ravel(self.analytic[line.x] * line.direction), initial=0))

    def projected(self, column: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
        """The slope of Σ upstream·f, and how far a right gradient may be from it."""
        parts = np.where(self.upstream, errors * self.upstream, 0)
        error = SURE * float(np.hypot.reduce(parts, initial=0))
        return float(column @ self.upstream), error + self.own_rounding + (self.atol or 0)

    def accept(self, line: Line, column: np.ndarray, errors: np.ndarray, room: float) -> None:
        difference = abs(line.part_of(self.analytic) - float(column @ self.upstream))
        self.max_error = max(self.max_error, difference)
        self.largest = np.maximum(self.largest, abs(column))
        is_real = (abs(column) > 1e3 * errors) & (self.upstream != 0)
        self.hidden |= is_real & (abs(column * self.upstream) < HIDDEN * room)

    def undecided(self, line: Line, cause: str) -> None:
        self.doubts.setdefault(line.x, f"at {self.named(line)}, {cause}")

    def blame(self, fault: Fault) -> None:
        line = fault.line
        if np.isfinite(gap := abs(line.part_of(self.analytic) - fault.numeric)):
            if not self.faults and self.finds_an_excuse(line, gap):
                return self.second_test(line)
            if not self.holds_close_by(line, gap):
                return self.undecided(line, TOO_CLOSE)
        self.faults.setdefault(line.x, fault)

    def finds_an_excuse(self, line: Line, gap: float) -> bool:
        """After one, the test must be made again."""
        if self.trial.finds_that_backward_adds(self.upstream.reshape(self.trial.value.shape)):
            self.ask_backward()
            return True
        if self.noise:
            return False
        step = self.slopes.step(line)  # jumps that are too small to spoil this step excuse nothing
        usual_gap = abs(self.secant(line, step) - line.part_of(self.analytic))
        tries = 3 if gap < 1e-3 * self.scale_of(line) else 1  # a solver's jumps are far apart
        return any(self.finds_noise(0.1 * step * min(gap, usual_gap)) for _ in range(tries))

    def secant(self, line: Line, step: float) -> float:
        return float(np.mean(self.slopes.sides(line, step), axis=0) @ self.upstream)

    def finds_noise(self, least: float) -> bool:
        """As all the inputs move together, along a new random line."""
        self.slopes.check_repeatable()
        lines = list(map(self.slopes.random_line, self.trial.inputs))

        @functools.cache
        def total(step: float) -> float:
            moved = self.slopes.value + self.slopes.change(lines, step)
            return float(np.where(self.upstream, moved, 0) @ self.upstream)

        self.noise = noise.jumps_of(total, max(least, 16 * self.rounding))
        return self.noise > 0

    def holds_close_by(self, line: Line, gap: float) -> bool:
        """Whether the least step that can show the gap does show it, and crosses no kink.

        Backward knows where its kinks are: its slope changes there.
        """
        size, claimed = self.slopes.size(line), line.part_of(self.analytic)
        tiny = 16 * ULP * (size or 1e-6)
        least, unit = (self.rounding + self.noise) / gap, max(size, 1)
        step = max(1e3 * tiny, min(1e3 * least, 1e-3 * unit), min(10 * least, REACH * unit))
        near, far = (self.claimed_around(line, x) for x in (tiny, step))
        is_steady = not abs(far - near) > 1e-3 * gap + self.own_rounding + self.noise
        return is_steady and not abs(self.secant(line, step) - claimed) < gap / 2

    def claimed_around(self, line: Line, step: float) -> float:
        slopes = []
        for side in (step, -step):
            with self.slopes.moving([line], side):
                upstream = self.upstream.reshape(self.trial.value.shape)
                slopes.append(line.part_of(self.trial.gradients(upstream, anew=True)))
        return sum(slopes) / 2

    def at_a_kink(self, line: Line, opinion: Opinion) -> None:
        """Any slope between the two sides' is a fair choice there."""
        sides = np.array([opinion.left.slope, opinion.right.slope]) * self.upstream
        low, high = sides.min(axis=0).sum(), sides.max(axis=0).sum()
        _, error = self.projected(sides[0], opinion.left.error + opinion.right.error)
        claimed = line.part_of(self.analytic)
        nearest = float(np.clip(claimed, low, high))
        if line.is_element and not agree(claimed, nearest, 1e-3, error):
            return self.blame(Fault(line, nearest, OUTSIDE))
        self.kinks += [line] if line.is_element else []
        left, right = sides.sum(axis=1) / self.unit(line) + 0
        cause = f"f has a kink, with a slope of {left:.6g} on one side and {right:.6g} on the other"
        self.undecided(line, cause)

    def test_kinks_together(self) -> None:
        """When tied elements all rise together, their maximum has no kink."""
        if len(self.kinks) < 2 or self.faults or self.noise:
            return
        opinion = self.opinion_on(self.kinks)
        numeric, error = self.projected(*opinion.centre)
        claimed = sum(line.part_of(self.analytic) for line in self.kinks)
        if not opinion.has_kink.any() and not agree(claimed, numeric, self.rtol, error):
            raise GradcheckError(
                f"{self.named(self.kinks[0])}: it is one of {len(self.kinks)} tied elements, whose "
                f"gradients add up to {claimed:.9g}, but finite differences give {numeric:.9g}",
                "Tied elements must share the gradient, and not each get all of it",
            )

    def unit(self, line: Line) -> float:
        """Where one output moves, dividing by its upstream gives the slope that a person knows."""
        moves = self.slopes.central(line) != 0 if line.is_element else self.upstream != 0
        moving = self.upstream[moves]
        return float(moving[0]) if len(moving) == 1 and moving[0] else 1.0

    def named(self, line: Line) -> str:
        where = f"element {line.element}" if line.is_element else "along a random direction"
        return f"{self.trial.inputs[line.x]}, {where}"
