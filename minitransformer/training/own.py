"""`mt.train`: a program's own model, batches, loss and optimizer, as one more task for the loop."""

import numbers
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tqdm import tqdm

from .. import nn, optim
from ..autograd.tensor import Tensor
from ..models.config import Config
from ..nn.checks import expect
from ..runs import changed_code, files, stock
from ..runs.folder import Folder
from ..runs.formats import OWN_TASK, Run, run_id_of
from ..runs.settings import Settings, fixed
from ..support import streams, workers
from ..support.errors import InputError
from ..support.fields import check_known
from . import checkpoints, loop, precision
from .history import Progress
from .ranks import Ranks, is_one_of_several
from .recorder import Recorder
from .signals import Interrupted, Signals
from .step import Stepper

OPTIONS = ("valid_every", "save_every", "log_every", "precision", "keep_checkpoints", "patience")
DEFAULTS = {"valid_every": 100, "patience": 0, "average": 1, "epochs": None}


def train(
    model: nn.Module,
    batch: Callable[[int], Any],
    loss: Callable[[Any, Any], Tensor],
    out: str | os.PathLike[str] = "runs/mine",
    steps: int = 1000,
    optimizer: optim.Optimizer | None = None,
    validate: Callable[[Any], dict[str, Any]] | None = None,
    resume: bool = False,
    seed: int = 1,
    device: str = "cpu",
    **options: Any,
) -> list[dict[str, Any]]:
    """Train on `loss(model, batch(step))` in the folder `out`, and return its metrics.

    The model ends with the weights whose validation "loss" was lowest, or else with the last.
    """
    for name in options:
        check_known("option", name, OPTIONS)
    given: Any = DEFAULTS | {name: x for name, x in options.items() if x is not None}
    settings = Settings(steps=steps, seed=seed, **given)
    optimizer = checked_optimizer(model, optimizer)
    expect(callable(batch) and callable(loss), "batch and loss must be functions")
    expect(not is_one_of_several(), "mt.train cannot use several ranks; run it without mpiexec")
    precision.prepare(settings.precision, device)
    task = Own(batch, loss, validate, settings, select="loss" if validate else "")
    folder, signals = Folder(out), Signals()
    note = signals.watching(lambda message: tqdm.write(message, file=sys.stderr))
    modes, checks = {x: x.training for x in model.modules()}, optimizer.checks_gradients
    try:
        with folder.claim(True, note):
            if has_weights(folder) and not resume:
                raise InputError(f"{out} already holds a run; give resume=True, or a new out")
            run, checkpoint = prepare(folder, model, optimizer, task, note)
            stepper = Stepper(model, task, settings, device, Ranks(), optimizer)
            with stepper.master.lent_to(optimizer), workers.threads(1):
                progress = checkpoints.restore(stepper, *checkpoint) if checkpoint else Progress()
                del checkpoint
                loop.run_to_the_end(Recorder(folder, run, stepper, progress, signals, note, 1))
    except Interrupted as stop:  # as the signal would have ended the program, had we not saved
        note(f"{stop}; continue with resume=True")
        if stop.number == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise SystemExit(128 + stop.number) from None
    finally:
        model.zero_grad()
        optimizer.checks_gradients = checks
        for module, mode in modes.items():
            module.training = mode
    model.load_state_dict(files.read_arrays(folder.model)[0], assign=True)
    return folder.read_metrics()


@dataclass(frozen=True)
class Whole:
    """A program's batch, which only the program could split. Each counts the same."""

    content: Any
    tokens: int = 1

    def split(self, parts: int) -> list["Whole"]:
        return [self]


@dataclass
class Own:
    """Each step is an epoch of its own."""

    name: ClassVar[str] = OWN_TASK
    make_batch: Callable[[int], Any]
    compute_loss: Callable[[Any, Any], Tensor]
    compute_scores: Any
    settings: Settings
    select: str
    data: Any = None

    def epoch(self, number: int) -> list[int]:
        return [number + 1]

    def batch(self, step: int) -> Whole:
        with streams.using([self.settings.seed, step, 0, 3]):  # it may sample from the model
            return Whole(self.make_batch(step))

    def loss(self, model: Any, batch: Whole) -> Tensor:
        loss = self.compute_loss(model, batch.content)
        found = f"shape {loss.shape}" if isinstance(loss, Tensor) else type(loss).__name__
        is_scalar = isinstance(loss, Tensor) and loss.size == 1
        expect(is_scalar, f"loss must give a scalar Tensor, not {found}")
        expect(loss.requires_grad, "the loss does not depend on any parameter that is trained")
        return loss.reshape(()) if loss.ndim else loss

    def validate(self, model: Any) -> dict[str, float]:
        found = self.compute_scores(model)
        expect(isinstance(found, dict) and "loss" in found, 'validate must give a dict with "loss"')
        for name, x in found.items():
            is_number = isinstance(x, numbers.Real) or getattr(x, "shape", None) == ()
            expect(is_number, f"validate must give numbers, and {name!r} is not one")
        return {str(name): float(x) for name, x in found.items()}


def checked_optimizer(model: Any, optimizer: Any) -> optim.Optimizer:
    expect(isinstance(model, nn.Module), f"the model must be a Module, not {type(model).__name__}")
    trained = [x for x in model.parameters() if x.requires_grad]
    expect(trained, "the model has no parameter to train")
    if optimizer is None:
        return optim.AdamW(trained, lr=1e-3)
    expect(isinstance(optimizer, optim.Optimizer), "optimizer must be an optim.Optimizer")
    is_on_model = set(optimizer.groups) <= set(model.parameters())
    expect(is_on_model, "the optimizer has a parameter that is not the model's")
    return optimizer


def has_weights(folder: Folder) -> bool:
    """A run that a mistake stopped before it had saved any may simply be started again."""
    return folder.model.exists() or bool(folder.steps_of("checkpoints"))


def prepare(folder: Folder, model: Any, optimizer: Any, task: Own, note: Any) -> tuple[Run, Any]:
    """Check everything, and only then write to the folder."""
    own = stock.record_of(model) | {"optimizer": type(optimizer).__name__}
    own["validates"] = bool(task.select)
    code, checkpoint = changed_code.changes_in(model), None
    run_id = run_id_of(vars(task.settings), files.checksum(stock.weights_of(model), own))
    saved = folder.read_run() if folder.config.exists() else None
    expect(not saved or saved.task == OWN_TASK, f"{folder.path} holds a run that is not mt.train's")
    if saved and has_weights(folder):
        before, run_id = fixed(vars(saved.training)) | saved.own, saved.run_id
        for name, value in (fixed(vars(task.settings)) | own).items():
            cause = f"the run was started with {before[name]!r}"
            expect(value == before[name], f"cannot resume with {name} = {value!r}: {cause}")
        if checkpoint := checkpoints.latest(folder, saved):
            check_shapes(model, checkpoint[0])
            checkpoint = checkpoints.to_resume(folder, saved, task, checkpoint, note)
            if names := changed_code.differences(saved.changed_code, code):
                note(changed_code.warning(folder.path, names))
    config = config if isinstance(config := getattr(model, "config", None), Config) else None
    run = Run(config, task.settings, OWN_TASK, "none", "", "", run_id, changed_code=code, own=own)
    folder.write_run(run, None)
    folder.rewind_metrics(checkpoint[1]["progress"]["step"] if checkpoint else 0)
    return run, checkpoint


def check_shapes(model: nn.Module, arrays: stock.Weights) -> None:
    for name, x in model.named_parameters():
        expect(f"weights/{name}" in arrays, f"cannot resume: the run has no weight {name}")
        was = arrays[f"weights/{name}"].shape
        expect(was == x.shape, f"cannot resume: {name} had shape {was}, and now has {x.shape}")
