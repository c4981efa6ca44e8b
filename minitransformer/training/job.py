"""What the loop trains. Each rank has one job."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..autograd.tensor import Tensor
from ..nn import Module
from ..optim import Optimizer
from ..runs.built_in import Weights
from ..runs.settings import Settings
from . import precision
from .parallel.ranks import Ranks
from .tasks import Batch, Task


@dataclass
class Job:
    model: Module
    optimizer: Optimizer
    task: Task
    settings: Settings  # with its cooldown in steps
    ranks: Ranks = field(default_factory=Ranks)
    copy_with: Callable[[Weights], Module] | None = None  # to validate, in place of the model

    def __post_init__(self) -> None:
        self.scale = precision.LossScale() if self.settings.precision == "fp16" else None

    def loss(self, model: Module, batch: Batch) -> Tensor:
        with precision.mixed(self.settings.precision):
            return self.task.loss(model, batch)
