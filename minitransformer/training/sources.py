"""From the files that the settings name to a task."""

from typing import Any

from ..data import dataset, running_text, scores, tables, text
from ..data.exact_tokenizers import Characters, Pieces
from ..data.text import Note, Pair
from ..models.config import Config
from ..runs.folder import Folder, Run
from ..runs.settings import Settings
from ..support.errors import InputError
from ..support.fields import as_list
from .tasks import Copy, Language, Task, Translation


def read_task(
    settings: Settings,
    config: Config,
    folder: Folder,
    saved: Run | None,
    tokenizer: Any,
    note: Note,
) -> Task:
    """`tokenizer` is that of the model to start from, if there is one."""
    if saved and saved.task == Copy.name:
        raise InputError(f"{folder.path} is a run of the copy task, which train cannot continue")
    if saved and (folder.tokenizer.exists() or folder.steps_of("checkpoints")):
        tokenizer = folder.read_tokenizer(saved)
    if settings.text:
        return read_text(settings, config.max_positions, saved, tokenizer, note)
    return read_translation(settings, saved, tokenizer, note)


def check_unchanged(saved: Run | None, digest: str) -> None:
    if saved and digest != saved.data_sha256:
        raise InputError("cannot resume: the training or validation data has changed")


def read_text(
    settings: Settings, longest: int, saved: Run | None, tokenizer: Any, note: Note
) -> Task:
    if (context := settings.context or longest) > longest:
        raise InputError(f"a context of {context} does not fit the model's {longest} positions")
    train, valid = (
        running_text.read_text(as_list(x)) for x in (settings.text, settings.valid_text)
    )
    if not settings.valid_text:
        train, valid = train[: len(train) * 9 // 10], train[len(train) * 9 // 10 :]
        note(f"no validation file: holding out the last tenth, {len(valid):,} characters")
    check_unchanged(saved, digest := running_text.digest_of(train, valid))
    if tokenizer is None and settings.tokenizer == "bpe":
        tokenizer = Pieces.learn(train, settings.vocab_size)
        dataset.note_if_smaller(tokenizer.size, settings.vocab_size, note)
    elif tokenizer is None:
        tokenizer = Characters.learn(train + valid)
    ids = (
        running_text.encode(train, tokenizer, "training"),
        running_text.encode(valid, tokenizer, "validation"),
    )
    return Language(running_text.RunningText(tokenizer, *ids, context, digest), settings)


def read_translation(settings: Settings, saved: Run | None, tokenizer: Any, note: Note) -> Task:
    scores.bleu(settings.bleu_tokenize)  # a missing extra should not wait for the first validation
    train, valid = read_pairs(settings, "", note), read_pairs(settings, "valid_", note)
    if train is None:
        raise InputError("give the training text, as --src and --tgt, as --pairs or as --text")
    if valid is None:
        train, valid = dataset.hold_out(train, note)
    scores.note_if_tokenised([x for _, x in valid], settings.bleu_tokenize, "--bleu-tokenize", note)
    check_unchanged(saved, dataset.digest_of(train, valid))
    if tokenizer is None:
        tokenizer = dataset.learn_subwords(train, settings.vocab_size, settings.max_length, note)
    return Translation(dataset.build(train, valid, tokenizer, settings.max_length, note), settings)


def read_pairs(settings: Settings, prefix: str, note: Note) -> list[Pair] | None:
    src, tgt, sheets = (as_list(getattr(settings, prefix + x)) for x in ("src", "tgt", "pairs"))
    if not (src or tgt or sheets):
        return None
    if len(src) != len(tgt) or (src and sheets):
        flag = "--" + prefix.replace("_", "-")
        raise InputError(f"give both {flag}src and {flag}tgt, equally often, or else {flag}pairs")
    pairs = [pair for paths in zip(src, tgt, strict=True) for pair in text.read_aligned(*paths)]
    pairs += [pair for path in sheets for pair in tables.read_table(path, settings.columns, note)]
    return dataset.without_blanks(pairs, "validation" if prefix else "training", note)
