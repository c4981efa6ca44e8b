"""A program's own batches, loss and validation, as a task for the loop."""

import inspect
import numbers
from collections import defaultdict
from collections.abc import Callable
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
from .tasks import OutOfBatches, Task

TAKEN = ("step", "loss", "lr", "seconds", "loss_scale")  # in a row of metrics


@dataclass(frozen=True)
class Whole:
    """A program's batch, which only the program could split. Each counts the same."""

    content: Any
    began: int  # by the graph's clock
    tokens: int = 1

    def split(self, parts: int) -> list["Whole"]:
        return [self]


@dataclass
class Own(Task):
    """Each step is an epoch of its own."""

    name, unit = OWN_TASK, "steps"
    make_batch: Callable[[int], Any]
    compute_loss: Callable[[Any, Any], Any]
    compute_scores: Any
    settings: Settings
    parameters: list[nn.Parameter]  # those that the run saves

    def __post_init__(self) -> None:
        self.select = "loss" if self.compute_scores else ""
        self.logged = defaultdict[str, list[Any]](list)  # since the last row of metrics

    def epoch(self, number: int) -> list[int]:
        return [number + 1]

    def batch(self, step: int) -> Whole:
        began = next(graph.clock)
        with streams.using([self.settings.seed, step, 0, 3]):  # it may sample from the model
            try:
                return Whole(self.make_batch(step), began)
            except StopIteration:
                cause = f"batch({step}) raised StopIteration, so there is no batch for step {step}"
                raise OutOfBatches(f"{cause}; give fewer steps, or repeat the data") from None

    def loss(self, model: Any, batch: Whole) -> Tensor:
        loss = self.compute_loss(model, batch.content)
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
        self.check_leaves(model, loss.node, batch.began)
        return loss.reshape(()) if loss.ndim else loss

    def check_leaves(self, model: nn.Module, root: graph.Node, began: int) -> None:
        """A leaf from before this step is a weight. Only the model's are trained and saved."""
        ours = {x.node for x in self.parameters}
        for node in graph.newest_first(root):
            if not node.parents and node.number < began and node not in ours:
                raise InputError(
                    f"{name_of(node, model, self.compute_loss)} gets a gradient, but was not one "
                    "of the model's parameters at the start, so the run cannot train or save it; "
                    "make it an nn.Parameter of the model, or set its requires_grad to False"
                )

    def metrics(self, step: int, tokens: int) -> dict[str, Any]:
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


def name_of(leaf: graph.Node, model: nn.Module, loss: Any) -> str:
    """Among the model's attributes and the variables that `loss` reads."""
    things: dict[str, Any] = {"model": model}
    if inspect.isfunction(loss):
        variables = inspect.getclosurevars(loss)
        things = {**variables.globals, **variables.nonlocals} | things
    for name, thing in list(things.items()):
        for path, module in thing.named_modules() if isinstance(thing, nn.Module) else ():
            things |= {f"{name}.{path}.{k}".replace("..", "."): x for k, x in vars(module).items()}
    names = (name for name, x in things.items() if isinstance(x, Tensor) and x.node is leaf)
    return next(names, f"a Tensor of shape {leaf.shape}")
