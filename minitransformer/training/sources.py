"""From the files that the settings name to a task."""

from ..data import dataset, scores, tables, text
from ..data.text import Note, Pair
from ..runs.folder import Folder, Run
from ..runs.settings import Settings
from ..support.errors import InputError
from ..support.fields import as_list
from .tasks import Copy, Task, Translation


def read_task(settings: Settings, folder: Folder, saved: Run | None, note: Note) -> Task:
    if saved and saved.task == Copy.name:
        raise InputError(f"{folder.path} is a run of the copy task, which train cannot continue")
    scores.bleu(settings.bleu_tokenize)  # a missing extra should not wait for the first validation
    train, valid = read_pairs(settings, "", note), read_pairs(settings, "valid_", note)
    if train is None:
        raise InputError("give the training text, as --src and --tgt or as --pairs")
    if valid is None:
        train, valid = dataset.hold_out(train, note)
    scores.note_if_tokenised([x for _, x in valid], settings.bleu_tokenize, "--bleu-tokenize", note)
    if saved and dataset.digest_of(train, valid) != saved.data_sha256:
        raise InputError("cannot resume: the training or validation data has changed")
    if saved and (folder.tokenizer.exists() or folder.steps_of("checkpoints")):
        tokenizer = folder.read_tokenizer(saved)
    else:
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
