"""Writing a model that a program has changed as a run folder. It has no training to resume."""

from pathlib import Path
from typing import Any

from ..data.exact_tokenizers import Missing
from ..support.errors import InputError
from . import changed_code, files, stock
from .folder import Folder
from .formats import Run, sha256
from .generator import Generator
from .settings import Settings


def save(loaded: Any, out: Path) -> None:
    files.check_empty(out)
    model, tokenizer, folder = loaded.model, loaded.tokenizer, Folder(out)
    if isinstance(tokenizer, Missing):
        raise InputError(f"a run needs a tokenizer, and {tokenizer.path} is missing")
    weights, task = stock.weights_of(model), "translation"
    for name, weight in model.named_parameters():  # or the folder would not open
        files.check_finite(Path("the model"), name, weight.numpy())
    if isinstance(loaded, Generator):
        was_given_an_end = tokenizer.ends != type(tokenizer)(tokenizer.saved).ends
        task = "answers" if was_given_an_end else "language"
    is_own = type(model) not in stock.STOCK or stock.difference(model)
    run = Run(
        *(model.config, Settings(), task, tokenizer.kind, sha256(tokenizer.saved)),
        data_sha256="",
        run_id=files.checksum(weights, {})[:16],
        changed_code=changed_code.changes_in(model),
        own=stock.record_of(model) if is_own else {},
    )
    with folder.claim(resume=False):
        folder.write_run(run, tokenizer)
        folder.write_model(run, weights, scores={})
