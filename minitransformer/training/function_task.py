"""A program's own `batch`, `loss` and `validate` functions, as a task for the loop."""

import itertools
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import nn
from ..autograd import graph
from ..autograd.tensor import Tensor, raw
from ..nn.checks import expect
from ..runs.formats import OWN_TASK
from ..runs.settings import Settings
from ..runs.upgrade import VALID
from ..support import streams
from ..support.errors import InputError
from . import precision
from .tasks import Batch, Task

TAKEN = ("step", "loss", "lr", "seconds", "loss_scale")  # in a row of metrics


@dataclass
class FunctionTask(Task):
    name, unit = OWN_TASK, "steps"
    make_batch: Callable[[int], Any]
    compute_loss: Callable[[Any, Any], Any]
    compute_scores: Any
    settings: Settings
    parameters: list[nn.Parameter]  # those that the run saves

    def __post_init__(self) -> None:
        self.select = "loss" if self.compute_scores else ""
        self.logged = defaultdict[str, list[Any]](list)  # since the last row of metrics
        self.began = 0  # this step, by the graph's clock

    def batches(self, step: int) -> Iterator[Batch]:
        return map(self.batch, itertools.count(step))

    def batch(self, step: int) -> Batch:
        self.began = next(graph.clock)
        with streams.using([self.settings.seed, step, 0, 3]):  # it may sample from the model
            try:
                return self.make_batch(step)
            except StopIteration:
                cause = f"batch({step}) raised StopIteration, so there is no batch for step {step}"
                raise InputError(f"{cause}; give fewer steps, or repeat the data") from None

    def loss(self, model: Any, batch: Batch) -> Tensor:
        loss = self.compute_loss(model, batch)
        if isinstance(loss, tuple) and len(loss) == 2 and isinstance(loss[1], dict):
            loss, others = loss
            for name, x in as_numbers(others, "loss").items():
                is_taken = name in TAKEN or name.startswith(VALID)
                expect(not is_taken, f"the name {name!r} is taken")
                self.logged[name].append(x)
        found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
        is_scalar = isinstance(loss, Tensor) and loss.size == 1
        expect(is_scalar, f"loss must give a scalar Tensor, not {found}")
        expect(loss.requires_grad, "the loss does not depend on any parameter that is trained")
        self.check_leaves(model, loss.node)
        return loss.reshape(()) if loss.ndim else loss

    def check_leaves(self, model: nn.Module, root: graph.Node) -> None:
        """A leaf from before this step is a weight. Only the model's are trained and saved."""
        ours = {x.node for x in self.parameters}
        for node in graph.newest_first(root):
            if not node.parents and node.number < self.began and node not in ours:
                raise InputError(
                    f"{name_of(node, model)} gets a gradient, but was not one "
                    "of the model's parameters at the start, so the run cannot train or save it; "
                    "make it an nn.Parameter of the model, or set its requires_grad to False"
                )

    def metrics(self, step: int, size: int) -> dict[str, Any]:
        means = {name: float(np.mean([*map(float, xs)])) for name, xs in self.logged.items()}
        self.logged.clear()
        return means

    def validate(self, model: Any) -> dict[str, float]:
        with precision.mixed(self.settings.precision):
            found = self.compute_scores(model)
        expect(isinstance(found, dict) and "loss" in found, 'validate must give a dict with "loss"')
        return {name: float(x) for name, x in as_numbers(found, "validate").items()}


def as_numbers(found: dict[Any, Any], source: str) -> dict[str, Any]:
    """An array stays on its device, since reading it would make us wait."""
    for name, x in found.items():
        is_number = isinstance(x, numbers.Real) or getattr(x, "shape", None) == ()
        expect(is_number, f"{source} must give numbers, and {name!r} is not one")
    return {str(name): raw(x) for name, x in found.items()}


def name_of(leaf: graph.Node, model: nn.Module) -> str:
    for path, module in model.named_modules():
        for key, x in vars(module).items():
            if isinstance(x, Tensor) and x.node is leaf:
                return ".".join(filter(None, ["model", path, key]))
    return f"a Tensor of shape {leaf.shape}"
