"""Where a run stands, and what its validations say: which weights are best, and when to stop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..runs.folder import Weights


class Result(NamedTuple):
    step: int
    loss: float
    score: float  # the task's, such as BLEU

    @property
    def merit(self) -> tuple[float, float]:
        """Higher is better. The loss decides a tie, as while BLEU is still 0."""
        return self.score, -self.loss


@dataclass
class Progress:
    """The step fixes the place in the data and every random stream."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    history: list[Result] = field(default_factory=list)  # the scheduled validations


def best_of(history: list[Result]) -> Result:
    return max(history, key=lambda result: result.merit)


def worth_keeping(history: list[Result], averaged: int) -> set[int]:
    """The steps whose weights may yet make the final model: the best, and the last few."""
    return {x.step for x in (best_of(history), *history[-averaged:])} if history else set()


def out_of_patience(history: list[Result], patience: int) -> bool:
    """Whether the last `patience` validations bettered neither the score nor the loss."""
    if not patience or len(history) <= patience:
        return False
    latest_gain = max(best_of(history).step, min(history, key=lambda result: result.loss).step)
    return latest_gain < history[-patience].step


def average(weights_at: Callable[[int], Weights], steps: list[int]) -> Weights:
    """It reads one step's weights at a time, to save memory."""
    total = weights_at(steps[0])
    for step in steps[1:]:
        total = {name: total[name] + array for name, array in weights_at(step).items()}
    return {name: array / len(steps) for name, array in total.items()}
