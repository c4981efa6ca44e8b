"""The finite differences of a trial. Each is worked out once, for every upstream gradient."""

import functools
from typing import NamedTuple

import numpy as np

from ..autograd.gradcheck import EPS, slope
from ..autograd.tensor import Tensor, no_grad
from ..autograd.trials import GradcheckError, Trial
from . import ladder

MOST_KEPT = 1 << 22  # numbers; past that, a difference is worked out again when it is needed


class Place(NamedTuple):
    x: Tensor
    element: tuple[int, ...]


class Slopes:
    """The outputs are flattened, so a slope is one column of the Jacobian."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.value = trial, trial.value.reshape(-1)
        self.places = [Place(x, element) for x in trial.inputs for element in np.ndindex(x.shape)]
        self.kept: dict[tuple[int, tuple[int, ...]], tuple[np.ndarray, np.ndarray]] = {}
        self.room = MOST_KEPT
        self.opinions: dict[tuple[int, tuple[int, ...]], ladder.Opinion] = {}
        self.rounding = ladder.ULP * abs(np.nan_to_num(self.value, posinf=0, neginf=0))
        self.check_inputs()

    def size(self, place: Place) -> float:
        return abs(float(self.trial.before[place.x][place.element]))

    def step(self, place: Place) -> float:
        return EPS * max(self.size(place), 1)

    def central(self, place: Place) -> np.ndarray:
        """The guide's central difference, with a step that grows with the element."""
        key, column = (id(place.x), place.element), np.zeros(self.value.size)
        if key in self.kept:
            column[self.kept[key][0]] = self.kept[key][1]
            return column
        try:
            column = slope(self.trial.f, *place, self.step(place)).reshape(-1)
        except (ArithmeticError, AssertionError, ValueError):  # it stepped out of f's domain
            place.x.data[place.element] = self.trial.before[place.x][place.element]
            return column + np.nan
        self.check_inputs(place.x)
        column = np.where(np.isinf(self.value), 0, column)  # as a mask's outputs are
        self.room -= len(rows := np.flatnonzero(column))
        self.kept |= {key: (rows, column[rows])} if self.room > 0 else {}
        return column

    def second_opinion(self, place: Place) -> ladder.Opinion:
        if (key := (id(place.x), place.element)) not in self.opinions:
            self.check_repeatable()
            self.opinions[key] = self.along([place])
        return self.opinions[key]

    def along(self, places: list[Place]) -> ladder.Opinion:
        """As these elements move together."""
        size = max(map(self.size, places))
        return ladder.opinion(functools.partial(self.moved, places), self.value, size)

    @no_grad()
    def moved(self, places: list[Place], step: float) -> np.ndarray:
        try:
            for x, element in places:
                x.data[element] = self.trial.before[x][element] + step
            return self.trial.f().numpy().flatten()
        finally:
            for x, element in places:
                x.data[element] = self.trial.before[x][element]

    def check_inputs(self, *inputs: Tensor) -> None:
        for x in inputs or self.trial.inputs:
            if not np.array_equal(x.numpy(), self.trial.before[x], equal_nan=True):
                raise GradcheckError(
                    f"f changes its input ({self.trial.inputs[x]}), so its gradient cannot be "
                    "checked; in place of `x -= y`, write `x = x - y`"
                )

    def check_repeatable(self) -> None:
        """Before the first second opinion, as an easy case should not pay for it."""
        for _ in range(0 if self.opinions else 3):
            again = self.moved([], 0.0)
            self.check_inputs()
            room = 1e-9 * self.rounding.max() / ladder.ULP  # a kernel may round another way
            if not (abs(ladder.change(again, self.value)) <= room).all():
                raise GradcheckError(
                    "f is random, or keeps a state: it gave two values for the same inputs, so its "
                    "gradient cannot be checked; seed its random numbers anew in each call"
                )
