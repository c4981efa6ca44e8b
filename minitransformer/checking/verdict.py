"""Right, wrong, or cannot tell.

Each element first gets the guide's central difference. That is decisive if it agrees with backward,
and rounding is too small to hide an error. Otherwise ladder.py decides.
"""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from ..autograd.gradcheck import ATOL, RTOL, agree, upstream_for
from ..autograd.trials import GradcheckError, Passed, Trial
from . import diagnosis
from .ladder import SURE, ULP, Opinion
from .slopes import Place, Slopes

HIDDEN = 10  # an output's part in a sum is unchecked if it is under this many tolerances
MOST_ROUNDS = 4


def judge(trial: Trial, rtol: float | None = None, atol: float | None = None) -> Passed:
    """A large output hides a small one's gradient. So those get further rounds of their own."""
    slopes = Slopes(trial)
    if np.isnan(slopes.value).any():
        raise GradcheckError("cannot tell: the value of f has a NaN here", undecided=True)
    upstream = weights = upstream_for(slopes.value.shape)
    rounds: list[Round] = []
    while weights.any() and len(rounds) < (MOST_ROUNDS if rtol is atol is None else 1):
        rounds.append(last := Round(slopes, weights, RTOL if rtol is None else rtol, atol))
        last.run()
        is_further = last.hidden.any() and not np.array_equal(last.hidden, weights != 0)
        weights = np.where(last.hidden & is_further, upstream / last.largest, 0)
    if rounds and (doubt := rounds[0].doubt):
        raise GradcheckError(f"cannot tell: {doubt}", undecided=True)
    return Passed(len(slopes.places), rounds[0].max_error if rounds else 0.0)


@dataclass
class Round:
    """One upstream gradient, against every element of every input."""

    slopes: Slopes
    upstream: np.ndarray
    rtol: float
    atol: float | None
    doubt: str = ""  # why the first undecided element is so
    max_error: float = 0.0

    def __post_init__(self) -> None:
        trial = self.slopes.trial
        self.analytic = trial.gradients(self.upstream.reshape(trial.value.shape))
        sizes = abs(np.concatenate([np.ravel(x) for x in self.analytic.values()]))
        self.top = sizes[np.isfinite(sizes)].max(initial=0)
        sizes = sizes[np.isfinite(sizes) & (sizes > 1e-12 * self.top)]
        self.typical = np.quantile(sizes, 0.25, method="lower") if sizes.size else 0.0
        self.rounding = 2 * float(np.hypot.reduce(self.upstream * self.slopes.rounding, initial=0))
        self.hidden = np.zeros(self.upstream.shape, bool)  # outputs that this round does not check
        self.largest = np.full(self.upstream.shape, 1e-290)  # each output's steepest slope
        self.kinks: list[Place] = []

    def run(self) -> None:
        for place in self.slopes.places:
            if not self.first_test(place):
                self.second_test(place, self.slopes.second_opinion(place))
        if len(self.kinks) > 1:
            self.test_kinks_together()

    def claimed(self, place: Place) -> float:
        return float(self.analytic[place.x][place.element])

    def first_test(self, place: Place) -> bool:
        column, step = self.slopes.central(place), self.slopes.step(place)
        numeric, noise = float(column @ self.upstream), self.rounding / step
        scale = max(abs(numeric), 0.1 * self.typical) if self.top or numeric else 0.1
        is_sharp = self.atol is not None or noise <= 1e-4 * scale
        room = noise + (self.atol or 0)
        if not (is_sharp and agree(self.claimed(place), numeric, self.rtol, room)):
            return False
        self.accept(place, column, self.slopes.rounding / step, self.rtol * abs(numeric) + noise)
        return True

    def second_test(self, place: Place, opinion: Opinion) -> None:
        (column, errors), claimed = opinion.centre, self.claimed(place)
        numeric, error = self.projected(column, errors)
        is_central = agree(claimed, numeric, self.rtol, 1e-9 * abs(claimed))
        if opinion.has_kink.any() and np.isfinite(claimed) and not is_central:
            return self.at_a_kink(place, opinion)
        if not np.isfinite(error):
            return self.undecided(place, "f is not finite on both sides of this point")
        if not agree(claimed, numeric, self.rtol, error):
            self.fail(place, numeric)
        is_vague = error > 0.01 * max(abs(numeric), self.top) and error > 1.1 * (self.atol or 0)
        if is_vague and max(error, abs(claimed - numeric)) > ATOL:
            cause = f"the slope is known only to ±{error:.2g}, from a jump or from rounding"
            return self.undecided(place, cause)
        self.accept(place, column, errors, self.rtol * abs(numeric) + error)

    def projected(self, column: np.ndarray, errors: np.ndarray) -> tuple[float, float]:
        """The slope of Σ upstream·f, and how far a right gradient may be from it."""
        parts = np.where(self.upstream, errors * self.upstream, 0)
        error = SURE * float(np.hypot.reduce(parts, initial=0))
        own_rounding = 8 * ULP * (self.top if self.rounding else max(self.top, 1))  # of backward
        return float(column @ self.upstream), error + own_rounding + (self.atol or 0)

    def accept(self, place: Place, column: np.ndarray, errors: np.ndarray, room: float) -> None:
        difference = abs(self.claimed(place) - float(column @ self.upstream))
        self.max_error = max(self.max_error, difference)
        self.largest = np.maximum(self.largest, abs(column))
        is_real = (abs(column) > 1e3 * errors) & (self.upstream != 0)
        self.hidden |= is_real & (abs(column * self.upstream) < HIDDEN * room)

    def at_a_kink(self, place: Place, opinion: Opinion) -> None:
        """Any slope between the two sides' is a fair choice there."""
        sides = np.array([opinion.left.slope, opinion.right.slope]) * self.upstream
        low, high = sides.min(axis=0).sum(), sides.max(axis=0).sum()
        _, error = self.projected(sides[0], opinion.left.error + opinion.right.error)
        nearest = float(np.clip(self.claimed(place), low, high))
        if not agree(self.claimed(place), nearest, 1e-3, error):
            self.fail(place, nearest, "That is outside the slopes on both sides of the kink there")
        self.kinks.append(place)
        left, right = sides.sum(axis=1) / self.unit(place) + 0
        cause = f"f has a kink, with a slope of {left:.6g} on one side and {right:.6g} on the other"
        self.undecided(place, cause)

    def test_kinks_together(self) -> None:
        """When tied elements all rise together, their maximum has no kink."""
        opinion = self.slopes.along(self.kinks)
        numeric, error = self.projected(*opinion.centre)
        claimed = sum(map(self.claimed, self.kinks))
        if not opinion.has_kink.any() and not agree(claimed, numeric, self.rtol, error):
            raise GradcheckError(
                f"{self.named(self.kinks[0])}: it is one of {len(self.kinks)} tied elements, whose "
                f"gradients add up to {claimed:.9g}, but finite differences give {numeric:.9g}",
                "Tied elements must share the gradient, and not each get all of it",
            )

    def unit(self, place: Place) -> float:
        """Where one output moves, dividing by its upstream gives the slope that a person knows."""
        moving = self.upstream[self.slopes.central(place) != 0]
        return float(moving[0]) if len(moving) == 1 and moving[0] else 1.0

    def named(self, place: Place) -> str:
        return f"{self.slopes.trial.inputs[place.x]}, element {place.element}"

    def undecided(self, place: Place, cause: str) -> None:
        self.doubt = self.doubt or f"at {self.named(place)}, {cause}; check at another point"

    def fail(self, place: Place, numeric: float, cause: str = "") -> NoReturn:
        cause = cause or diagnosis.likely_cause(self.slopes, self.upstream, self.analytic, place.x)
        part = "" if self.upstream.all() else ", for the outputs that larger ones hide"
        claimed, numeric = (x / self.unit(place) for x in (self.claimed(place), numeric))
        found = f"backward gives {claimed:.7g}, but finite differences give {numeric:.7g}"
        raise GradcheckError(f"{self.named(place)}{part}: {found}", cause)
