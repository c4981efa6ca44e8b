"""`mt.train`: a program's own model and optimizer, in the loop that the commands use."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from .. import nn, optim
from ..data.text import Note
from ..nn.checks import expect
from ..runs import built_in, files
from ..runs.folder import Folder
from ..runs.formats import OWN_TASK, Run
from ..runs.settings import Settings, fixed
from ..support.errors import note
from ..support.fields import check_known
from . import loop, precision
from .job import Job, Saved, Setup
from .own_task import Own
from .ranks import Ranks, is_one_of_several
from .recorder import OnLog
from .signals import Interrupted, as_python_would
from .start import check_same

OPTIONS = ("valid_every", "save_every", "log_every", "precision", "keep_checkpoints", "patience")
DEFAULTS = {"valid_every": 100, "patience": 0, "average": 1, "epochs": None}


def train(
    model: nn.Module,
    batch: Callable[[int], Any],
    loss: Callable[[Any, Any], Any],
    out: str | os.PathLike[str] | None = "runs/mine",
    steps: int = 1000,
    optimizer: optim.Optimizer | None = None,
    validate: Callable[[Any], dict[str, Any]] | None = None,
    resume: bool = False,
    seed: int = 1,
    device: str | None = None,
    *,
    on_log: OnLog = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Train on `loss(model, batch(step))`, keep a record in `out`, and return the metrics.

    The model ends with the weights whose validation "loss" was lowest, or else with the last.
    """
    for name in options:
        check_known("option", name, OPTIONS)
    given: Any = DEFAULTS | {name: x for name, x in options.items() if x is not None}
    settings = Settings(steps=steps, seed=seed, **given)
    optimizer = checked_optimizer(model, optimizer)
    functions = [batch, loss, *(x for x in (validate, on_log) if x is not None)]
    expect(all(map(callable, functions)), "batch, loss, validate and on_log must be functions")
    expect(out is not None or not resume, "resume=True needs the run's folder, as out")
    expect(not is_one_of_several(), "mt.train cannot use several ranks; run it without mpiexec")
    precision.prepare(settings.precision, device or model.parameters()[0].device)
    task = Own(batch, loss, validate, settings, model.parameters())
    plan, folder = Program(model, optimizer, task, device), None if out is None else Folder(out)
    try:
        rows = loop.train(plan, folder, resume, on_log).rows
        if optimizer.stillness:
            optimizer.stillness.refuse_if_still()
        return rows
    except Interrupted as stop:
        with contextlib.suppress(OSError):  # standard error may be what stopped it
            note(f"{stop}; continue with resume=True" if folder else str(stop))
        raise as_python_would(stop.number) from None
    finally:
        model.zero_grad()


def checked_optimizer(model: Any, optimizer: Any) -> optim.Optimizer:
    expect(isinstance(model, nn.Module), f"the model must be a Module, not {type(model).__name__}")
    expect(any(x.requires_grad for x in model.parameters()), "the model has no parameter to train")
    if optimizer is None:
        return optim.AdamW(model.parameters(), lr=1e-3)  # a frozen one may be unfrozen later
    expect(isinstance(optimizer, optim.Optimizer), "optimizer must be an optim.Optimizer")
    is_on_model = set(optimizer.groups) <= set(model.parameters())
    expect(is_on_model, "the optimizer has a parameter that is not the model's")
    return optimizer


@dataclass
class Program:
    """The plan of `mt.train`."""

    model: nn.Module
    optimizer: optim.Optimizer
    task: Own
    device: str | None
    ranks: Ranks = field(default_factory=Ranks)

    advice: ClassVar[str] = (
        "to train anew, give out=None or a new folder; to go on with that run, give resume=True"
    )
    may_block: ClassVar[bool] = True

    def settle(self, saved: Saved | None, note: Note) -> Setup:
        settings, own = self.task.settings, built_in.record_of(self.model)
        own |= {"optimizer": type(self.optimizer).__name__, "validates": bool(self.task.select)}
        if saved:
            folder, before, _ = saved
            expect(before.task == OWN_TASK, f"{folder.path} holds a run that is not mt.train's")
            check_same(fixed(vars(before.training)) | before.own, fixed(vars(settings)) | own)
        start = files.checksum(built_in.weights_of(self.model), {})
        run = Run.of(self.model, settings, OWN_TASK, None, own, weights_sha256=start)
        return Setup(run, self.task)

    def build(self, setup: Setup, note: Note) -> Job:
        model = self.model.to(self.device) if self.device else self.model
        return Job(model, self.optimizer, self.task, self.task.settings)

    def threads(self, settings: Settings) -> Any:
        return contextlib.nullcontext()  # as the program has set them
