"""From the files that the settings name to a task. With no `tokenizer`, one is learnt."""

import itertools
import os
from collections.abc import Callable
from typing import Any

from ...data import answers, chat, dataset, running_text, scores, tables, text
from ...data.exact_tokenizers import Characters, Pieces
from ...data.running_text import RunningText
from ...data.text import Note, Pair, Tidy
from ...data.tokenizers import Letters, Subwords
from ...inference.generator import Generator
from ...models.config import Config
from ...runs import old_tables, upgrade
from ...runs.folder import Run
from ...runs.settings import Settings
from ...support.errors import InputError, rephrased
from ...support.fields import as_list, flag
from ..resuming import Earlier
from .text_tasks import Answers, Language, TextTask, Translation

HAS_CHANGED = "cannot resume: the training or validation data has changed"


def read_task(
    config: Config, settings: Settings, saved: Earlier | None, initial: Any, note: Note
) -> TextTask:
    """`initial` is the model of --init, if the run is to start from it."""
    run, tokenizer = saved and saved.run, initial and initial.tokenizer
    if saved and (saved.folder.tokenizer.exists() or saved.checkpoint):
        tokenizer = saved.folder.read_tokenizer(saved.run)
    learns_answers = run.task == Answers.name if run else isinstance(initial, Generator)
    if settings.chat and not learns_answers:
        raise InputError("--chat needs --init, with a language model that has a chat template")
    if settings.text:
        return read_text(settings, config.max_positions, run, tokenizer, note)
    if learns_answers:
        return read_answers(settings, config.max_positions, run, tokenizer, note)
    return read_translation(settings, run, tokenizer, note)


def check_unchanged(saved: Run | None, digest: str) -> None:
    if saved and digest != saved.data_sha256:
        raise InputError(HAS_CHANGED)


def note_empty(paths: list[str], note: Note) -> None:
    """Among several files, one that a failed download left empty would go unnoticed."""
    for path in paths if len(paths) > 1 else []:
        if os.path.isfile(path) and not os.path.getsize(path):
            note(f"{path} is empty")


def read_text(
    settings: Settings, longest: int, saved: Run | None, tokenizer: Any, note: Note
) -> TextTask:
    if (context := settings.context or longest) > longest:
        raise InputError(f"a context of {context} does not fit the model's {longest} positions")
    note_empty(as_list(settings.text) + as_list(settings.valid_text), note)
    reading = upgrade.reading_of(saved)
    for between in reading.between_texts:
        train, valid = read_both(settings, between, reading.most_held_out)
        digest = running_text.digest_of(train, valid)
        if not saved or digest == saved.data_sha256:
            break
    if not settings.valid_text:
        note(f"no validation file: holding out the last {len(valid):,} characters")
    check_unchanged(saved, digest)
    if tokenizer is None and settings.tokenizer == "bpe":
        tokenizer = Pieces.learn(train, settings.vocab_size)
        dataset.note_if_smaller(tokenizer.size, settings.vocab_size, note)
    elif tokenizer is None:
        tokenizer = Characters.learn(train + valid)
    train_ids = running_text.encode(train, tokenizer, "training")
    valid_ids = running_text.encode(valid, tokenizer, "validation")
    has_start = tokenizer.adds_start and reading.starts_windows and context > 1
    start = tokenizer.start if has_start else None
    return Language(RunningText(tokenizer, train_ids, valid_ids, context, digest, start), settings)


def read_both(settings: Settings, between: str, most_held_out: int) -> tuple[str, str]:
    """The training text and the validation text."""
    train = running_text.read_text(as_list(settings.text), between)
    if settings.valid_text:
        return train, running_text.read_text(as_list(settings.valid_text), between)
    cut = max(len(train) * 9 // 10, len(train) - most_held_out)
    return train[:cut], train[cut:]


def read_translation(settings: Settings, saved: Run | None, tokenizer: Any, note: Note) -> TextTask:
    by_subwords = isinstance(tokenizer, Subwords) if tokenizer else settings.tokenizer != "char"
    select = settings.select or ("bleu" if by_subwords else "exact")
    if by_subwords or select == "bleu":  # a missing extra should not wait for the first validation
        scores.bleu(settings.bleu_tokenize)
    train, valid, _ = read_both_pairs(settings, saved, text.clean, note)
    if select == "bleu":
        references = [target for _, target in valid]
        scores.note_if_tokenised(references, settings.bleu_tokenize, "--bleu-tokenize", note)
        if scores.too_short_for_bleu(references, settings.bleu_tokenize):
            select = settings.select or "exact"
            chooser = "the loss may choose" if settings.select else "exact matches choose"
            note(scores.too_short_note(f"{chooser} the model", "--bleu-tokenize"))
    if tokenizer is None and by_subwords:
        tokenizer = dataset.learn_subwords(train, settings.vocab_size, settings.max_length, note)
    tokenizer = tokenizer or Letters.learn([line for pair in train for line in pair])
    data = dataset.build(train, valid, tokenizer, settings.max_length, note)
    return Translation(data, settings, select)


def read_answers(
    settings: Settings, context: int, saved: Run | None, tokenizer: Any, note: Note
) -> TextTask:
    if settings.select == "bleu" or settings.word_dropout:
        odd = "--word-dropout" if settings.word_dropout else "--select bleu"
        raise InputError(f"{odd} is for a translator, and {settings.init} is a language model")
    if settings.chat:
        chat.template_of(tokenizer)
    answers.give_an_end(tokenizer)
    tidy = upgrade.reading_of(saved).tidy_answers
    train, valid, digest = read_both_pairs(settings, saved, tidy, note)
    how = tokenizer, settings.chat, min(context, 2 * settings.max_length)
    train_ids = answers.encode(train, *how, "training", note)
    valid_ids = answers.encode(valid, *how, "validation", note)
    data = answers.Exchanges(tokenizer, train_ids, valid_ids, digest)
    return Answers(data, settings, settings.select or "loss")


def read_both_pairs(
    settings: Settings, saved: Run | None, tidy: Tidy, note: Note
) -> tuple[Any, Any, str]:
    """The training pairs, the validation pairs, and a digest of both."""

    def read(table: Callable[[str], list[Pair]], note: Note) -> tuple[Any, Any, str]:
        train, valid = (read_pairs(settings, x, table, tidy, note) for x in ("", "valid_"))
        if train is None:
            raise InputError("give the training text, as --src and --tgt, as --pairs or as --text")
        note(f"the first pair: {' -> '.join(map(shortened, train[0]))}")
        if valid is None:
            train, valid = dataset.hold_out(train, note)
        return train, valid, dataset.digest_of(train, valid)

    if not (saved and saved.begun_in < 5):
        found = read(lambda path: tables.read_table(path, settings.columns, note), note)
        check_unchanged(saved, found[2])
        return found
    paths = list(dict.fromkeys(as_list(settings.pairs) + as_list(settings.valid_pairs)))
    with rephrased(TypeError, ValueError, AttributeError, before=f"{HAS_CHANGED}: "):
        readings = [old_tables.readings(x, settings.columns, saved.begun_in) for x in paths]
    for each in itertools.product(*readings):
        notes: list[str] = []
        *both, digest = read(dict(zip(paths, each, strict=True)).__getitem__, notes.append)
        if digest == saved.data_sha256:
            for message in notes:
                note(message)
            train, valid = ([*map(old_tables.as_conversation, pairs)] for pairs in both)
            return train, valid, digest
    raise InputError(HAS_CHANGED)


def shortened(side: Any) -> str:
    shown = repr(side["messages"][:-1] if isinstance(side, dict) else side)
    return shown if len(shown) <= 200 else f"{shown[:120]} ... {shown[-70:]}"


def read_pairs(
    settings: Settings, prefix: str, table: Callable[[str], list[Pair]], tidy: Tidy, note: Note
) -> list[Pair] | None:
    src, tgt, sheets = (as_list(getattr(settings, prefix + x)) for x in ("src", "tgt", "pairs"))
    if not (src or tgt or sheets):
        return None
    if len(src) != len(tgt) or (src and sheets):
        lead = flag(prefix)
        raise InputError(f"give both {lead}src and {lead}tgt, equally often, or else {lead}pairs")
    note_empty(src + sheets, note)
    pairs = text.read_parallel(src, tgt, tidy)
    for path in sheets:
        for prompt, answer in table(path):
            if not (isinstance(prompt, str) or settings.chat):
                cause = f"{path} holds messages, a system prompt or a history"
                raise InputError(f"{cause}; to learn them, give --chat and --init")
            pairs.append((tidy(prompt) if isinstance(prompt, str) else prompt, tidy(answer)))
    return dataset.without_blanks(pairs, "validation" if prefix else "training", note)
