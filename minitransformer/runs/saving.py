"""Writing a model that a program has changed as a run folder. It has no training to resume."""

import dataclasses
from pathlib import Path
from typing import Any

from ..data.exact_tokenizers import Missing
from ..models.language import LanguageModel
from ..support.errors import InputError
from ..support.package import PACKAGE
from . import built_in, files
from .folder import Folder
from .formats import Run
from .settings import Settings
from .state import State


def save(model: Any, tokenizer: Any, out: Path) -> None:
    files.check_empty(out)
    if isinstance(tokenizer, Missing):
        raise InputError(f"a run needs a tokenizer, and {tokenizer.path} is missing")
    weights, task = built_in.weights_of(model), "translation"
    for name, weight in model.named_parameters():  # or the folder would not open
        files.check_finite(Path("the model"), name, weight.numpy())
    if isinstance(model, LanguageModel):
        was_given_an_end = tokenizer.ends != type(tokenizer)(tokenizer.saved).ends
        task = "answers" if was_given_an_end else "language"
    is_own = type(model) not in built_in.MODELS or built_in.difference(model)
    own = built_in.record_of(model) if is_own else {}
    digest = files.checksum(weights, {})
    run = Run.of(model, Settings(), task, tokenizer, own, weights_sha256=digest)
    with files.filling(out):
        folder = Folder(out)
        folder.write_run(run, tokenizer)
        folder.write_model(run, weights | attributes_of_own_classes(model), scores={})


def attributes_of_own_classes(model: Any) -> built_in.Weights:
    """All that are plain, since nothing here knows which of them training changed."""
    state = State(model)
    own = {
        name for name, x in state.owners.items() if not type(x).__module__.startswith(f"{PACKAGE}.")
    }
    values = {k: x for k, x in state.values().items() if k[0] in own and id(x) not in state.names}
    return dataclasses.replace(state.of_the_model(values), unsaved=[]).as_arrays()
