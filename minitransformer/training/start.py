"""Starting or resuming a run: settle the settings, read the data, and find the checkpoint."""

import dataclasses
import json
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import scores, workers
from ..config import Config
from ..data import dataset, text
from ..data.batches import SMALLEST_BATCH
from ..data.dataset import Dataset
from ..data.text import Note, Pair
from ..data.tokenizers import Digits
from ..errors import InputError
from . import precision
from .folder import Folder, Run, Weights, sha256
from .ranks import Team
from .settings import MAY_CHANGE, Settings, flatten, merge, resolve


class Start(NamedTuple):
    run: Run
    data: Dataset
    checkpoint: tuple[Weights, dict[str, Any]] | None


def prepare(
    folder: Folder,
    given: dict[str, Any],
    device: str,
    team: Team,
    note: Note,
    make_data: Callable[[Settings], Dataset] | None = None,
) -> Start:
    """Check everything, and only then write to the folder."""
    saved = folder.read_run() if folder.config.exists() else None
    config, settings = settle(given, saved, device, team)
    precision.prepare(settings.precision, device)
    checkpoint = latest_checkpoint(folder, saved) if saved else None
    data = make_data(settings) if make_data else read_data(settings, folder, saved, note)

    config = dataclasses.replace(config, vocab_size=data.tokenizer.size)
    longest = max(
        int(side.lengths.max()) for c in (data.train, data.valid) for side in (c.src, c.tgt)
    )
    if config.positions == "learned" and longest > config.max_positions:
        raise InputError(
            f"a sentence of {longest} tokens, with its end token, does not fit the "
            f"{config.max_positions} learned positions; raise max_positions or lower max_length"
        )
    fixed = {k: v for k, v in flatten(config, settings).items() if k not in MAY_CHANGE}
    run_id = saved.run_id if saved else sha256(json.dumps([fixed, data.digest]).encode())[:16]
    tokenizer = data.tokenizer
    run = Run(config, settings, tokenizer.kind, sha256(tokenizer.saved), data.digest, run_id)
    folder.write_run(run, tokenizer)
    folder.rewind_metrics(checkpoint[1]["progress"]["step"] if checkpoint else 0)
    return Start(run, data, checkpoint)


def settle(
    given: dict[str, Any], saved: Run | None, device: str, team: Team
) -> tuple[Config, Settings]:
    """A resumed run inherits what is not given again, and refuses what would change it."""
    before = flatten(saved.model, saved.training) if saved else {}
    config, settings = resolve(merge(before, {"workers": None}, given))
    for name, value in flatten(config, settings).items():
        if saved and name not in MAY_CHANGE and value != before[name]:
            raise InputError(
                f"cannot resume with {name} = {value!r}: the run was started with {before[name]!r}"
            )
    if device != "cpu" and (settings.workers or 1) > 1:
        raise InputError("workers are CPU threads; on a GPU, use --split or several ranks")
    room = settings.split or settings.batch_tokens // SMALLEST_BATCH
    count = settings.workers or max(
        1, min(workers.default_count(device, team.cores), room // team.size)
    )
    split = settings.split or team.size * count
    return config, dataclasses.replace(settings, workers=count, split=split)


def latest_checkpoint(folder: Folder, run: Run) -> tuple[Weights, dict[str, Any]] | None:
    steps = folder.steps_of("checkpoints")
    if not steps:
        if folder.model.exists():  # it is only ever written after a checkpoint
            raise InputError(f"{folder.path} has a model but no checkpoint left to resume from")
        return None
    try:
        return folder.read_numbered("checkpoints", steps[-1], run)
    except InputError as error:
        advice = f"; remove it to resume from step {steps[-2]}" if len(steps) > 1 else ""
        raise InputError(f"{error}{advice}") from error


def read_data(settings: Settings, folder: Folder, saved: Run | None, note: Note) -> Dataset:
    if saved and saved.tokenizer == Digits.kind:
        raise InputError(f"{folder.path} is a run of the copy task, which train cannot continue")
    scores.bleu(settings.bleu_tokenize)  # a missing extra should not wait for the first validation
    train, valid = read_pairs(settings, "", note), read_pairs(settings, "valid_", note)
    if train is None:
        raise InputError("give the training text, as --src and --tgt or as --pairs")
    if valid is None:
        train, valid = dataset.hold_out(train, note)
    if saved and dataset.digest_of(train, valid) != saved.data_sha256:
        raise InputError("cannot resume: the training or validation data has changed")
    if saved and (folder.tokenizer.exists() or folder.steps_of("checkpoints")):
        tokenizer = folder.read_tokenizer(saved)
    else:
        tokenizer = dataset.learn_subwords(train, settings.vocab_size, settings.max_length, note)
    return dataset.build(train, valid, tokenizer, settings.max_length, note)


def read_pairs(settings: Settings, prefix: str, note: Note) -> list[Pair] | None:
    src, tgt, table = (getattr(settings, prefix + name) for name in ("src", "tgt", "pairs"))
    if not (src or tgt or table):
        return None
    if bool(src) != bool(tgt) or (src and table):
        flag = "--" + prefix.replace("_", "-")
        raise InputError(f"give both {flag}src and {flag}tgt, or else {flag}pairs")
    pairs = text.read_table(table, settings.columns, note) if table else text.read_aligned(src, tgt)
    return dataset.without_blanks(pairs, "validation" if prefix else "training", note)
