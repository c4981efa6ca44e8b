"""A task supplies batches, a loss and validation scores. The loop knows no more than that."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeAlias

from ..autograd.tensor import Tensor
from ..runs.settings import Settings

Batch: TypeAlias = Any  # only its task looks inside


class Task:
    name: ClassVar[str]  # as config.json has it
    unit: ClassVar[str]  # what `size_of` counts
    settings: Settings
    select: str  # the validation score that chooses the model; "" if there is no validation

    def batches(self, step: int) -> Iterator[Batch]:
        """Those of this step and of each later one."""
        raise NotImplementedError

    def loss(self, model: Any, batch: Batch) -> Tensor:
        raise NotImplementedError

    def validate(self, model: Any) -> dict[str, float]:
        """The "loss", and any other scores. Dropout and the graph are off."""
        raise NotImplementedError

    def metrics(self, step: int, size: int) -> dict[str, Any]:
        """What it adds to a row of metrics."""
        raise NotImplementedError

    def size_of(self, batch: Batch) -> int:
        """How many things the loss is a mean over."""
        return 1

    def split(self, batch: Batch, parts: int) -> Sequence[Batch]:
        """Up to `parts` micro-batches."""
        return [batch]

    @property
    def last_step(self) -> int:
        return self.settings.steps or 0

    @property
    def valid_every(self) -> int:
        return self.settings.valid_every or 0

    @property
    def tokenizer(self) -> Any:
        return None

    def place(self, step: int) -> str:
        return f"step {step}"

    @property
    def if_diverged(self) -> str:
        """How to start again."""
        return "with a lower rate, or with max_grad_norm=1"
