"""Starting or resuming a run: settle the settings, read the data, and find the checkpoint."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..data.batches import SMALLEST_BATCH
from ..data.text import Note
from ..models.config import Config
from ..nn.module import about_to_load
from ..runs import changed_code, stock
from ..runs.folder import Folder, Weights, build_model, stock_class
from ..runs.formats import OWN_TASK, Run, run_id_of, sha256
from ..runs.generator import Generator
from ..runs.settings import Settings, check_applies, fixed, flatten, merge, resolve
from ..support import workers
from ..support.errors import InputError
from ..support.fields import as_list
from ..support.modes import temporarily
from . import checkpoints, fine_tuning, precision, sharing, sources
from .checkpoints import Checkpoint
from .ranks import Ranks
from .tasks import Answers, Copy, Task

Maker = Callable[[Settings], Task] | None  # makes a task that has no files to read


def prepare(
    folder: Folder,
    given: dict[str, Any],
    device: str,
    ranks: Ranks,
    note: Note,
    make_task: Maker,
    kind: type | None,
) -> tuple[Run, Task, Weights | None, Checkpoint | None]:
    """Check everything, and only then write to the folder. The weights are those of --init."""
    saved = folder.read_run() if folder.config.exists() else None
    if saved:
        check_resumable(folder, saved, kind)
    checkpoint = checkpoints.latest(folder, saved) if saved else None
    if not saved:
        check_applies(given)
    init = given.get("init")
    initial, init_sha256 = fine_tuning.load_initial(init, saved, bool(checkpoint), kind)
    if initial and not saved:
        given = fine_tuning.settings_of(initial, given)
    config, settings = final_settings(given, saved, device, ranks)
    precision.prepare(settings.precision, device)

    tokenizer = initial and initial.tokenizer
    if saved and (folder.tokenizer.exists() or checkpoint):
        tokenizer = folder.read_tokenizer(saved)
    learns_answers = saved.task == Answers.name if saved else isinstance(initial, Generator)
    if settings.chat and not learns_answers:
        raise InputError("--chat needs --init, with a language model that has a chat template")
    if make_task:
        task = make_task(settings)
    elif settings.text:
        task = sources.read_text(settings, config.max_positions, saved, tokenizer, note)
    elif learns_answers:
        task = sources.read_answers(settings, config.max_positions, saved, tokenizer, note)
    else:
        task = sources.read_translation(settings, saved, tokenizer, note)

    data, tokenizer, per_epoch = task.data, task.data.tokenizer, len(task.epoch(0))
    source = saved.model if saved else initial.model.config if initial else None
    config = replace(config, vocab_size=source.vocab_size if source else tokenizer.size)
    if settings.schedule == "cosine" and not settings.cosine_end:  # resuming must not move it
        settings = replace(settings, cosine_end=settings.last_step(per_epoch))
    if config.positions == "learned" and data.longest > config.max_positions:
        raise InputError(
            f"a sentence of {data.longest} tokens, with its end token, does not fit the "
            f"{config.max_positions} learned positions; raise max_positions or lower max_length"
        )
    run_id = saved.run_id if saved else run_id_of(flatten(config, settings), data.digest)
    tokenizer_sha256 = sha256(tokenizer.saved)
    run = Run(config, settings, task.name, tokenizer.kind, tokenizer_sha256, data.digest, run_id)
    with temporarily(about_to_load, True):  # a model that cannot be built leaves no folder behind
        fine_tuning.freeze(model := build_model(run, given=kind), as_list(settings.freeze))
    if task.name == Answers.name and "counted" not in inspect.signature(model.loss).parameters:
        raise InputError(f"to learn answers, {type(model).__name__}.loss must take `counted`")
    weights = fine_tuning.starting_weights(initial.model, model, note) if initial else None
    code = changed_code.changes_in(model)
    own = stock.record_of(model) if type(model) not in stock.STOCK else {}
    if code and (settings.workers or 1) > 1 and (stored := sharing.stored_by(run, task, kind)):
        note(f"the model stores {stored} on itself as it runs, so it trains with --workers 1")
        task.settings = replace(settings, workers=1)
        run = replace(run, training=task.settings)
    if saved and checkpoint:
        if names := changed_code.differences(saved.changed_code, code):
            note(changed_code.warning(folder.path, names))
        trains = checkpoint[1]["progress"]["step"] < settings.last_step(per_epoch)
        code = (code if trains else {}) | saved.changed_code  # the weights keep what each taught
        checkpoint = checkpoints.to_resume(folder, run, task, checkpoint, note)
    run = replace(run, init_sha256=init_sha256, changed_code=code, own=own)
    folder.write_run(run, tokenizer)
    folder.rewind_metrics(checkpoint[1]["progress"]["step"] if checkpoint else 0)
    return run, task, weights, checkpoint


def check_resumable(folder: Folder, saved: Run, kind: type | None) -> None:
    if saved.task in (Copy.name, OWN_TASK):
        what = "the copy task" if saved.task == Copy.name else "mt.train"
        raise InputError(f"{folder.path} is a run of {what}, which train cannot continue")
    if not saved.data_sha256:
        raise InputError(f"{folder.path} was saved from Python; to train it, give it as --init")
    folder.check_class(saved, kind, lambda _: None)
    before = saved.own.get("model", stock_class(saved).__name__)
    if kind and kind.__name__ != before:
        raise InputError(f"cannot resume with {kind.__name__}: the run was started with {before}")


def final_settings(
    given: dict[str, Any], saved: Run | None, device: str, ranks: Ranks
) -> tuple[Config, Settings]:
    """A resumed run inherits what is not given again, and refuses what would change it."""
    before = flatten(saved.model, saved.training) if saved else {}
    config, settings = resolve(merge(before, {"workers": None}, given))
    if saved and bool(settings.text) != bool(saved.training.text):
        raise InputError("cannot resume a translator with --text")
    for name, value in fixed(flatten(config, settings)).items():
        if saved and value != before[name] and name != "init":  # which is compared by content
            cause = f"the run was started with {before[name]!r}"
            raise InputError(f"cannot resume with {name} = {value!r}: {cause}")
    if device != "cpu" and (settings.workers or 1) > 1:
        raise InputError("workers are CPU threads; on a GPU, use --split or several ranks")
    room = settings.split or settings.batch_tokens // SMALLEST_BATCH
    most = min(workers.default_count(device, ranks.cores), room // ranks.size)
    # Each worker makes a whole gradient, which for a few tokens costs more than sharing products.
    is_narrow = not settings.split and settings.batch_tokens < config.d_model
    count = settings.workers or (1 if is_narrow else max(1, most))
    split = settings.split or ranks.size * count
    return config, replace(settings, workers=count, split=split)
