"""The finite differences of a trial. Each is worked out once, for every upstream gradient."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..autograd.gradcheck import EPS, slope
from ..autograd.tensor import Tensor, no_grad
from ..autograd.trials import GradcheckError, Trial
from ..support import backend
from . import ladder

MOST_KEPT = 1 << 22  # numbers; past that, a difference is worked out again when it is needed


class Line(NamedTuple):
    """A way to move an input: one element by itself, or all of them along a direction."""

    x: Tensor
    element: Any = ...
    direction: Any = 1.0

    @property
    def is_element(self) -> bool:
        return self.element is not ...

    def part_of(self, gradients: dict[Tensor, np.ndarray]) -> float:
        """The slope along this line, by those gradients."""
        return float(np.sum(gradients[self.x][self.element] * self.direction))


class Slopes:
    """The outputs are flattened, so an element's slope is one column of the Jacobian."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.value = trial, trial.value.reshape(-1)
        self.kept: dict[tuple[int, Any], tuple[np.ndarray, np.ndarray]] = {}
        self.room = MOST_KEPT
        self.opinions: dict[tuple[int, Any], ladder.Opinion] = {}
        self.rounding = ladder.ULP * abs(np.nan_to_num(self.value, posinf=0, neginf=0))
        self.rng, self.is_repeatable = np.random.default_rng(0), False
        self.check_inputs()

    def elements(self, x: Tensor) -> Iterator[Line]:
        return (Line(x, element) for element in np.ndindex(x.shape))

    def random_line(self, x: Tensor) -> Line:
        """Every element takes part, by about its own size, or by about 1 if it is smaller."""
        sizes = np.maximum(abs(np.nan_to_num(self.trial.before[x], posinf=0, neginf=0)), 1)
        draws = self.rng.uniform(-0.5, 0.5, x.shape)
        return Line(x, ..., (draws + np.copysign(0.5, draws)) * sizes)

    def size(self, line: Line) -> float:
        size = abs(float(self.trial.before[line.x][line.element])) if line.is_element else 1.0
        return size if np.isfinite(size) else 1.0

    def step(self, line: Line) -> float:
        return EPS * max(self.size(line), 1)

    def central(self, line: Line) -> np.ndarray:
        """The guide's central difference of an element, with a step that grows with it."""
        key, column = (id(line.x), line.element), np.zeros(self.value.size)
        if key in self.kept:
            column[self.kept[key][0]] = self.kept[key][1]
            return column
        try:
            column = slope(self.trial.f, line.x, line.element, self.step(line)).reshape(-1)
        except ladder.OUT_OF_DOMAIN:
            line.x.data[line.element] = self.trial.before[line.x][line.element]
            return column + np.nan
        self.check_inputs(line.x)
        column = np.where(np.isinf(self.value), 0, column)  # as a mask's outputs are
        self.room -= len(rows := np.flatnonzero(column))
        self.kept |= {key: (rows, column[rows])} if self.room > 0 else {}
        return column

    def sides(self, line: Line, step: float) -> tuple[np.ndarray, np.ndarray]:
        """The slopes to the left and to the right."""
        return -self.change([line], -step) / step, self.change([line], step) / step

    def change(self, lines: list[Line], step: float) -> np.ndarray:
        try:
            return ladder.change(self.moved(lines, step), self.value)
        except ladder.OUT_OF_DOMAIN:
            return self.value + np.nan

    def second_opinion(self, line: Line) -> ladder.Opinion:
        if not line.is_element:
            return self.along([line])
        if (key := (id(line.x), line.element)) not in self.opinions:
            self.opinions[key] = self.along([line])
        return self.opinions[key]

    def along(self, lines: list[Line], noise: Any = 0.0) -> ladder.Opinion:
        """As these move together. `noise` is that of each output, beyond its rounding."""
        self.check_repeatable()
        moved, size = functools.partial(self.moved, lines), max(map(self.size, lines))
        return ladder.opinion(moved, self.value, size, self.rounding + noise)

    @no_grad()
    def moved(self, lines: list[Line], step: float) -> np.ndarray:
        with self.moving(lines, step):
            return self.trial.f().numpy().astype(float).ravel()

    @contextlib.contextmanager
    def moving(self, lines: list[Line], step: float) -> Iterator[None]:
        def put(line: Line, step: float) -> None:
            values = self.trial.before[line.x][line.element] + step * line.direction
            line.x.data[line.element] = backend.on_device_of(line.x.data, np.asarray(values))

        try:
            for line in lines:
                put(line, step)
            yield
        finally:
            for line in lines:
                put(line, 0.0)

    def check_inputs(self, *inputs: Tensor) -> None:
        for x in inputs or self.trial.inputs:
            if not np.array_equal(x.numpy(), self.trial.before[x], equal_nan=True):
                raise GradcheckError(
                    f"f changes its input ({self.trial.inputs[x]}), so its gradient cannot be "
                    "checked; in place of `x -= y`, write `x = x - y`"
                )

    def check_repeatable(self) -> None:
        """Before the first second opinion, as an easy case should not pay for it."""
        for _ in range(0 if self.is_repeatable else 3):
            again = self.moved([], 0.0)
            self.check_inputs()
            room = 1e-9 * self.rounding.max() / ladder.ULP  # a kernel may round another way
            if not (abs(ladder.change(again, self.value)) <= room).all():
                raise GradcheckError(
                    "f is random, or keeps a state: it gave two values for the same inputs, so its "
                    "gradient cannot be checked; seed its random numbers anew in each call"
                )
        self.is_repeatable = True
