"""From MODEL, which is a run folder, a published model's folder or hf:OWNER/NAME, to a model."""

import contextlib
import os
from pathlib import Path
from typing import Any

from ..models.language import LanguageModel
from ..support import backend
from ..support.errors import InputError, rephrased
from . import published, stock
from .folder import Folder
from .formats import OWN_TASK, Run
from .generator import Generator
from .loaded import Loaded
from .translator import Translator


def load(place: str | os.PathLike[str], device: str = "cpu", given: Any = None) -> Any:
    """`given` is a program's own class, or an instance to load the weights into."""
    backend.namespace(device)  # refuse a bad device before any download
    if isinstance(place, str) and place.startswith("hf:"):
        loaded = load_published(published.download(place.removeprefix("hf:")), given)
    elif is_published(Path(place)):
        loaded = load_published(Path(place), given)
    else:
        loaded = Folder(place).load(given)
    (loaded.model if isinstance(loaded, Loaded) else loaded).to(device)
    return loaded


def load_published(folder: Path, given: Any) -> Generator:
    loaded = published.load(folder)
    if given is not None:
        stock.check_kind(given, LanguageModel)
        with rephrased(InputError, before=f"{folder} does not fit the model that was given: "):
            loaded.model = stock.build(given, loaded.model.config, stock.weights_of(loaded.model))
    return loaded


def is_published(path: Path) -> bool:
    with contextlib.suppress(InputError):  # Folder names what is wrong
        return "model_type" in published.read_json(path / "config.json")
    return False


def own_run(place: str | Path) -> Run | None:
    """The run at this place, if its model is a program's own."""
    folder = Folder(place)
    run = folder.read_run() if folder.config.exists() and not is_published(folder.path) else None
    return run if run and run.own else None


def load_with_tokenizer(place: str | Path, device: str, given: Any = None) -> Any:
    if (run := own_run(place)) and run.task == OWN_TASK:
        cause = f"{place} was made by mt.train with {run.own['model']}, and has no tokenizer"
        raise InputError(f"{cause}; open it in Python, with mt.load(..., model=)")
    return load(place, device, given)


def load_translator(place: str | Path, device: str, given: Any = None) -> Translator:
    if not isinstance(loaded := load_with_tokenizer(place, device, given), Translator):
        raise InputError(f"{place} is a language model, and not a translator; use generate")
    return loaded


def load_generator(place: str | Path, device: str, given: Any = None) -> Generator:
    if not isinstance(loaded := load_with_tokenizer(place, device, given), Generator):
        raise InputError(f"{place} is a translator, and not a language model; use translate")
    return loaded
