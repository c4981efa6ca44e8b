"""`train` and `copy`: from settings to a task, a model and an optimizer, and into the loop."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ... import nn, optim
from ...autograd.checkpoint import checkpoint
from ...data.batches import SMALLEST_BATCH
from ...data.text import Note
from ...inference.generator import Generator
from ...kernels.edits import edited_files
from ...models.config import Config
from ...models.language import LanguageModel
from ...models.transformer import Transformer
from ...nn.module import about_to_load, is_built_in
from ...optim.muon import Muon, seams_of
from ...runs import built_in
from ...runs.folder import Folder, build_model, built_in_class
from ...runs.formats import LANGUAGE_TASKS, OWN_TASK, Run
from ...runs.settings import Settings, check_applies, fixed, flatten, merge, resolve
from ...support import workers
from ...support.errors import InputError
from ...support.fields import as_list
from ...support.modes import temporarily
from .. import loop, precision, resuming
from ..job import Job
from ..parallel.ranks import Ranks
from ..resuming import Earlier, Resume, check_same
from ..signals import Signals
from ..stores import Disk, Memory
from . import fine_tuning, sources
from .text_tasks import Answers, Copy, TextTask

ADVICE = "continue it with train --resume, or choose a new --out"


@dataclass
class Command:
    given: dict[str, Any]  # the settings that the user gave
    device: str = "cpu"
    ranks: Ranks = field(default_factory=Ranks)
    kind: type | None = None  # the user's subclass of the model
    make_task: Callable[[Settings], TextTask] | None = None  # for one that has no files to read

    def train(self, folder: Folder | None, resume: Resume = False) -> Job:
        """Start or resume a run, and take it to its end. Rank 0 alone reads and writes files."""
        signals = Signals(may_block=False, is_quiet=self.ranks.rank > 0)
        with contextlib.ExitStack() as stack:
            setup = None
            if self.ranks.rank == 0:
                if folder:
                    stack.enter_context(folder.claim(signals.note))
                setup = self.begin(folder, resume, signals.note)
            run, task, weights, checkpoint = self.ranks.share(setup)
            count, is_shared = run.training.workers or 1, self.ranks.size > 1
            stack.enter_context(workers.threads(count, share_cores=is_shared))
            job = self.build(run, task, weights, signals.note)
            note = signals.note
            store = Disk(job, folder, run, checkpoint, note) if folder else Memory(job, note)
            del setup, weights, checkpoint  # they may hold as much as the model does
            loop.run(job, store, signals)
        return job

    def begin(self, folder: Folder | None, resume: Resume, note: Note) -> tuple[Any, ...]:
        """What rank 0 works out, and shares: the run, its task, first weights and a checkpoint."""
        earlier = (
            resuming.find_earlier(folder, resume, ADVICE, "--resume-anyway") if folder else None
        )
        run, task, weights = self.read_inputs(earlier, note)
        run, checkpoint = (
            resuming.begin(folder, earlier, run, task, note) if folder else (run, None)
        )
        return run, task, weights, checkpoint

    def read_inputs(self, saved: Earlier | None, note: Note) -> tuple[Run, TextTask, Any]:
        """Check the settings, and read the data and the weights of --init."""
        if saved:
            check_resumable(saved, self.kind)
        else:
            check_applies(self.given)
        initial, init_sha256 = fine_tuning.load_initial(self.given.get("init"), saved, self.kind)
        config, settings = self.settings(saved and saved.run, initial)
        precision.prepare(settings.precision, self.device)
        if self.make_task:
            task = self.make_task(settings)
        else:
            task = sources.read_task(config, settings, saved, initial, note)

        source = saved.run.model if saved else initial and initial.model.config
        config = replace(config, vocab_size=source.vocab_size if source else task.tokenizer.size)
        if settings.schedule == "cosine" and not settings.cosine_end:  # resuming must not move it
            settings = replace(settings, cosine_end=settings.last_step(task.per_epoch))
        model = self.trial_model(config, settings, task)
        weights = fine_tuning.starting_weights(initial.model, model, note) if initial else None
        own = built_in.record_of(model) if self.kind else {}
        run = Run.of(model, settings, task.name, task.tokenizer, own, task.data.digest, init_sha256)
        return replace(run, model=config), task, weights

    def settings(self, saved: Run | None, initial: Any = None) -> tuple[Config, Settings]:
        """A resumed run inherits what is not given again, and refuses what would change it."""
        before = flatten(saved.model, saved.training) if saved else {}
        is_tuning = initial and not saved
        given = fine_tuning.with_settings_of_model(initial, self.given) if is_tuning else self.given
        values = merge(before, {"workers": None}, given)
        config, settings = resolve(values, learns_answers=isinstance(initial, Generator))
        if saved and bool(settings.text) != bool(saved.training.text):
            raise InputError("cannot resume a translator with --text")
        if saved:  # --init is compared by its content
            check_same(before, fixed(flatten(config, settings)) | {"init": before["init"]})
        if self.device != "cpu" and (settings.workers or 1) > 1:
            raise InputError("workers are CPU threads; on a GPU, use --split or several ranks")
        count = settings.workers or self.usual_workers(config, settings)
        split = settings.split or self.ranks.size * count
        return config, replace(settings, workers=count, split=split)

    def usual_workers(self, config: Config, settings: Settings) -> int:
        # Each worker makes a whole gradient, which for a few tokens costs more than it saves.
        is_narrow = not settings.split and settings.batch_tokens < config.d_model
        if is_narrow or self.kind or edited_files():  # others' code may not expect threads
            return 1
        room = (settings.split or settings.batch_tokens // SMALLEST_BATCH) // self.ranks.size
        return max(1, min(workers.default_count(self.device, self.ranks.cores), room))

    def trial_model(self, config: Config, settings: Settings, task: TextTask) -> Any:
        """A model that cannot be built, or does not fit the task, leaves no folder behind."""
        if config.positions == "learned" and task.data.longest > config.max_positions:
            raise InputError(
                f"a sentence of {task.data.longest} tokens, with its end token, does not fit the "
                f"{config.max_positions} learned positions; raise max_positions or lower max_length"
            )
        base = LanguageModel if task.name in LANGUAGE_TASKS else Transformer
        built_in.check_kind(self.kind or base, base)
        with temporarily(about_to_load, True):
            model = built_in.build(self.kind or base, config, None, settings.seed)
        fine_tuning.freeze(model, as_list(settings.freeze))
        skips_some = task.name == Answers.name or getattr(task.data, "start", None) is not None
        if skips_some and "counted" not in inspect.signature(model.loss).parameters:
            cause = "a prompt, or the token after the start token, is left out of the loss"
            raise InputError(f"{type(model).__name__}.loss must take `counted`, since {cause}")
        return model

    def build(self, run: Run, task: TextTask, weights: Any, note: Note) -> Job:
        s = run.training.with_cooldown_in_steps(task.per_epoch)
        precision.prepare(s.precision, self.device)
        self.ranks.connect(self.device)

        def copy_with(weights: built_in.Weights | None) -> Any:
            return build_model(run, weights, self.kind).to(self.device)

        model = copy_with(weights).train()
        size = sum(x.size for x in model.parameters())
        machine = f"{self.ranks.size} rank(s) of {s.workers} worker(s), {s.precision}"
        note(f"{size:,} parameters, {task}, {machine}")
        return Job(model, prepared(model, s, note), task, s, self.ranks, copy_with)


def check_resumable(saved: Earlier, kind: type | None) -> None:
    folder, run, _ = saved
    if run.task in (Copy.name, OWN_TASK):
        what = "the copy task" if run.task == Copy.name else "mt.train"
        raise InputError(f"{folder.path} is a run of {what}, which train cannot continue")
    if not run.data_sha256:
        raise InputError(f"{folder.path} was saved from Python; to train it, give it as --init")
    folder.check_class(run, kind, lambda _: None)
    before = run.own.get("model", built_in_class(run).__name__)
    if kind and kind.__name__ != before:
        raise InputError(f"cannot resume with {kind.__name__}: the run was started with {before}")


def prepared(model: Any, s: Settings, note: Note) -> optim.Optimizer:
    """Freeze and checkpoint what the settings ask for, and return the optimizer."""
    fine_tuning.freeze(model, as_list(s.freeze))
    if s.checkpoint_activations:
        layers = [x for x in model.modules() if isinstance(x, nn.blocks.Layer)]
        ours = [x for x in layers if is_built_in(*x.modules())]
        for layer in ours:
            vars(layer)["forward"] = functools.partial(checkpoint, layer.forward)
        if ours != layers:  # it may count its calls, or keep a running mean
            note("a layer with code of your own is not run twice; to allow it, use mt.checkpoint")
    optimizer = optimizer_for(model, s)
    optimizer.checks_gradients = False  # the recorder does, when it next reads the loss
    return optimizer


def optimizer_for(model: Any, s: Settings) -> optim.Optimizer:
    rate, betas = functools.partial(s.rate, d_model=model.config.d_model), (0.9, s.beta2)
    if s.optimizer == "adam":
        return optim.Adam(model.parameters(), rate, betas, max_grad_norm=s.clip_norm)
    # Pulling a bias or a norm's gain towards 0 does no good.
    groups = [{"params": x, "weight_decay": s.decay * (x.ndim > 1)} for x in model.parameters()]
    if s.optimizer == "adamw":
        return optim.AdamW(groups, rate, betas, max_grad_norm=s.clip_norm)
    seams = seams_of(model)
    matrices = {
        x: seams.get(name, 1)
        for name, x in model.named_parameters()
        if x.ndim == 2 and "layers" in name.split(".")
    }
    return Muon(groups, rate, betas, max_grad_norm=s.clip_norm, matrices=matrices)
