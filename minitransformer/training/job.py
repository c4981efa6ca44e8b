"""What the loop trains, and the plan that a command or `mt.train` makes it from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ..autograd.tensor import Tensor
from ..data.text import Note
from ..nn import Module
from ..optim import Optimizer
from ..runs.built_in import Weights
from ..runs.folder import Folder
from ..runs.formats import Run
from ..runs.settings import Settings
from ..support import streams
from ..support.backend import Array
from . import precision
from .micro_batches import MicroBatches
from .ranks import Ranks
from .step import take_step
from .tasks import Batch, Task


@dataclass
class Job:
    """Each rank has one."""

    model: Module
    optimizer: Optimizer
    task: Task
    settings: Settings  # with its cooldown in steps
    ranks: Ranks = field(default_factory=Ranks)
    copy_with: Callable[[Weights], Module] | None = None  # to validate, in place of the model

    def __post_init__(self) -> None:
        self.scale = precision.LossScale() if self.settings.precision == "fp16" else None

    def step(self, batch: Batch, number: int) -> Array:
        """Train on one batch. The loss stays on the device: reading it would make us wait."""
        seed, split = [self.settings.seed, number], self.settings.split or 1
        # The recorder reports a loss that is not finite, once.
        with np.errstate(all="ignore"), streams.using(seed):
            if split == self.ranks.size == 1 and not self.scale:
                return take_step(self.model, self.optimizer, self.loss, batch).data
            parts = MicroBatches(self.model, self.loss, self.ranks, self.scale)
            return parts.take_step(self.optimizer, batch.split(split), seed)

    def loss(self, model: Module, batch: Batch) -> Tensor:
        with precision.mixed(self.settings.precision):
            return self.task.loss(model, batch)


class Saved(NamedTuple):
    """A run that is to be resumed."""

    folder: Folder
    run: Run
    has_checkpoint: bool


class Setup(NamedTuple):
    """What rank 0 works out, and shares with the others."""

    run: Run
    task: Task
    weights: Weights | None = None  # those of --init


class Plan(Protocol):
    ranks: Ranks
    advice: ClassVar[str]  # for a folder that already holds a run
    may_block: ClassVar[bool]  # whether a step may wait for ever, as on a queue

    def settle(self, saved: Saved | None, note: Note) -> Setup:
        """Check the settings, and read the data."""

    def build(self, setup: Setup, note: Note) -> Job: ...

    def threads(self, settings: Settings) -> Any:
        """The block to train in."""
