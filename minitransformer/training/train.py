"""`mt.train`: a program's own model and optimizer, in the loop that the commands use."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from .. import nn, optim
from ..nn.checks import expect
from ..runs import built_in, files
from ..runs.folder import Folder
from ..runs.formats import OWN_TASK, Run
from ..runs.settings import Settings, fixed
from ..support.errors import note
from ..support.fields import check_known
from . import experiment as experiments
from . import loop, precision, resuming, same_objects
from .function_task import FunctionTask
from .job import Job
from .metrics import OnLog
from .parallel.ranks import is_one_of_several
from .signals import Interrupted, Signals, as_python_would
from .stores import Disk, Memory

OPTIONS = ("valid_every", "save_every", "log_every", "precision", "keep_checkpoints", "patience")
DEFAULTS = {"valid_every": 100, "patience": 0, "average": 1, "epochs": None}
ADVICE = "to train anew, give out=None or a new folder; to go on with that run, give resume=True"
FIRST = "at first, "
ANYWAY = 'resume="anyway"'


def train(
    model: nn.Module,
    batch: Callable[[int], Any],
    loss: Callable[[Any, Any], Any],
    out: str | os.PathLike[str] | None = "runs/mine",
    steps: int = 1000,
    optimizer: optim.Optimizer | None = None,
    validate: Callable[[Any], dict[str, Any]] | None = None,
    resume: bool | Literal["anyway"] = False,
    seed: int = 1,
    device: str | None = None,
    *,
    on_log: OnLog = None,
    experiment: dict[str, Any] | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Train on `loss(model, batch(step))`, keep a record in `out`, and return the metrics.

    The model ends with the weights whose validation "loss" was lowest, or else with the last.
    """
    settings = checked_settings(steps, seed, options)
    optimizer = checked_optimizer(model, optimizer)
    functions = [batch, loss, *(x for x in (validate, on_log) if x is not None)]
    expect(all(map(callable, functions)), "batch, loss, validate and on_log must be functions")
    expect(resume in (False, True, None, "anyway"), 'resume must be True, False or "anyway"')
    expect(out is not None or not resume, "resume=True needs the run's folder, as out")
    experiment = experiments.checked(experiment)
    precision.prepare(settings.precision, device or model.parameters()[0].device)

    task = FunctionTask(batch, loss, validate, settings, model.parameters())
    job = Job(model.to(device) if device else model, optimizer, task, settings)
    signals = Signals(may_block=True)
    with contextlib.ExitStack() as stack:
        stack.callback(model.zero_grad)
        if out is None:
            refuse_a_rate_of_zero(optimizer, optimizer.steps, steps)
            store = Memory(job, signals.note)
        else:
            stack.enter_context((folder := Folder(out)).claim(signals.note))
            store = open_run(job, folder, resume, experiment, signals)
            stack.callback(same_objects.remember, job, folder, store.state)
        try:
            loop.run(job, store, signals, on_log)
        except Interrupted as stop:
            with contextlib.suppress(OSError):  # standard error may be what stopped it
                note(str(stop) if out is None else f"{stop}; continue with resume=True")
            raise as_python_would(stop.number) from None
    if optimizer.stillness:
        optimizer.stillness.refuse_if_still()
    return store.rows


def checked_settings(steps: int, seed: int, options: dict[str, Any]) -> Settings:
    for name in options:
        check_known("option", name, OPTIONS)
    expect(not is_one_of_several(), "mt.train cannot use several ranks; run it without mpiexec")
    given: Any = DEFAULTS | {name: x for name, x in options.items() if x is not None}
    return Settings(steps=steps, seed=seed, **given)


def checked_optimizer(model: Any, optimizer: Any) -> optim.Optimizer:
    expect(isinstance(model, nn.Module), f"the model must be a Module, not {type(model).__name__}")
    expect(any(x.requires_grad for x in model.parameters()), "the model has no parameter to train")
    if optimizer is None:
        optimizer = optim.AdamW(model.parameters(), lr=1e-3)  # a frozen one may be unfrozen later
    expect(isinstance(optimizer, optim.Optimizer), "optimizer must be an optim.Optimizer")
    is_on_model = set(optimizer.groups) <= set(model.parameters())
    expect(is_on_model, "the optimizer has a parameter that is not the model's")
    for x in [*model.modules(), optimizer]:
        has_both = hasattr(x, "get_extra_state") == hasattr(x, "set_extra_state")
        expect(has_both, f"{type(x).__name__} needs both get_extra_state and set_extra_state")
    return optimizer


def refuse_a_rate_of_zero(optimizer: optim.Optimizer, done: int, count: int) -> None:
    """The optimizer has taken `done` steps, and is about to take `count` more."""
    rates = {
        id(x): x for x in (group.get("lr", optimizer.lr) for group in optimizer.groups.values())
    }
    steps = range(done + 1, done + count + 1)
    moves = (any(map(x, steps)) if callable(x) else x for x in rates.values())
    expect(
        not any(map(callable, rates.values())) or any(moves),
        f"the schedule gives a rate of 0 at each of the optimizer's steps {steps[0]} to "
        f"{steps[-1]}, so nothing would train; give a new optimizer, or a longer schedule",
    )


def open_run(job: Job, folder: Folder, resume: Any, experiment: Any, signals: Signals) -> Disk:
    """Start a run in the folder, or put the model and the optimizer back to its last checkpoint."""
    model, optimizer, settings, steps = job.model, job.optimizer, job.settings, job.task.last_step
    own = built_in.record_of(model)
    own |= {"optimizer": type(optimizer).__name__, "validates": bool(job.task.select)}
    if earlier := resuming.find_earlier(folder, resume, ADVICE, ANYWAY):
        before = earlier.run
        expect(before.task == OWN_TASK, f"{folder.path} holds a run that is not mt.train's")
        resuming.check_same(fixed(vars(before.training)) | before.own, fixed(vars(settings)) | own)
        if None not in (experiment, before.experiment):
            resuming.check_same({"experiment": before.experiment}, {"experiment": experiment})
        experiment = before.experiment if experiment is None else experiment
        if resume != "anyway":
            resuming.refuse_unsaved(same_objects.unsaved(job, folder), ANYWAY)
        same_objects.take_back(job, folder)
    else:
        refuse_a_rate_of_zero(optimizer, optimizer.steps, steps)

    setup = experiments.describe(model, optimizer, steps)
    if earlier:  # a run that was changed on the way is another experiment
        then = experiments.describe(model, optimizer, before.training.steps or 0)
        changes = {name: x for name, x in before.setup.items() if then.get(name) != x}
        setup |= {FIRST + name.removeprefix(FIRST): x for name, x in changes.items()}
    start = files.checksum(built_in.weights_of(model), {})
    run = Run.of(model, settings, OWN_TASK, None, own, weights_sha256=start)
    run = replace(run, experiment=experiment, setup=setup)
    store = Disk(
        job, folder, *resuming.begin(folder, earlier, run, job.task, signals.note), signals.note
    )
    if earlier and steps > (before.training.steps or 0):
        refuse_a_rate_of_zero(optimizer, optimizer.steps, steps - store.progress.step)
    return store
