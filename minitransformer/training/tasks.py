"""A task supplies batches, a loss and validation scores. The loop knows no more than that."""

import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from ..autograd.tensor import Tensor
from ..runs.settings import Settings
from ..support.errors import InputError


class OutOfBatches(InputError):
    """The run cannot go on, but is whole, and so is saved."""


class Batch(Protocol):
    @property
    def tokens(self) -> int:
        """How many tokens the loss is a mean over."""

    def split(self, parts: int) -> Sequence["Batch"]:
        """Up to `parts` micro-batches."""


class Task:
    name: ClassVar[str]  # as config.json has it
    unit: ClassVar[str]  # what a batch's `tokens` counts
    settings: Settings
    select: str  # the validation score that chooses the model; "" if there is no validation

    @property
    def tokenizer(self) -> Any:
        return None

    @functools.cached_property
    def per_epoch(self) -> int:
        return len(self.epoch(0))

    def epoch(self, number: int) -> Sequence[Any]:
        """What `batch` needs to make each batch. Every epoch has as many, and can be made again."""
        raise NotImplementedError

    def batch(self, rows: Any) -> Batch:
        raise NotImplementedError

    def loss(self, model: Any, batch: Any) -> Tensor:
        raise NotImplementedError

    def validate(self, model: Any) -> dict[str, float]:
        """The "loss", and any other scores. Dropout and the graph are off."""
        raise NotImplementedError

    def metrics(self, step: int, tokens: int) -> dict[str, Any]:
        """What it adds to a row of metrics."""
        raise NotImplementedError

    def place(self, step: int) -> str:
        return f"step {step}"

    @property
    def if_diverged(self) -> str:
        """How to start again."""
        return "with a lower rate, or with max_grad_norm=1"
