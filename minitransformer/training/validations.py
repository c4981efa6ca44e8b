"""Where a run stands, and what its validations say: which weights are best, and when to stop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..runs.folder import Weights

CHANCE = 1.0  # of 100. Nonsense can score this much by luck


class Result(NamedTuple):
    step: int
    scores: dict[str, float]  # the loss, and the task's others
    select: str  # which of them chooses the model

    @property
    def loss(self) -> float:
        return self.scores["loss"]

    @property
    def standing(self) -> tuple[float, float]:
        """Higher is better. The loss decides a tie, and between scores that luck could give."""
        score = 0.0 if self.select == "loss" else self.scores.get(self.select, 0.0)
        return score if score >= CHANCE else 0.0, -self.loss


def results_of(rows: list[Any], select: str) -> list[Result]:
    """From a checkpoint's history."""
    return [Result(step, scores, select) for step, scores, _ in rows]


@dataclass
class Progress:
    """The step fixes the place in the data and every random stream."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    history: list[Result] = field(default_factory=list)  # the scheduled validations


def best_of(history: list[Result]) -> Result:
    return max(history, key=lambda result: result.standing)


def worth_keeping(history: list[Result], averaged: int) -> set[int]:
    """The steps whose weights may yet make the final model: the best, and the last few."""
    return {x.step for x in (best_of(history), *history[-averaged:])} if history else set()


def out_of_patience(history: list[Result], patience: int) -> bool:
    """Whether the last `patience` validations bettered neither the score nor the loss."""
    if not patience or len(history) <= patience:
        return False
    latest_gain = max(best_of(history).step, min(history, key=lambda result: result.loss).step)
    return latest_gain < history[-patience].step


def average(weights_at: Callable[[int], Weights], steps: list[int], names: list[str]) -> Weights:
    """The mean of the weights with these names. The rest of the model's state is the latest.

    It reads one step's weights at a time, to save memory.
    """
    total = weights_at(steps[0])
    for step in steps[1:]:
        weights = weights_at(step)
        total = weights | {name: total[name] + weights[name] for name in names}
    return total | {name: total[name] / len(steps) for name in names}
