"""From MODEL, which is a run folder, a published model's folder or hf:OWNER/NAME, to a model."""

import contextlib
import os
from pathlib import Path
from typing import Any

from ..support import backend
from ..support.errors import InputError
from . import published
from .folder import Folder
from .generator import Generator
from .translator import Translator


def load(model: str | os.PathLike[str], device: str = "cpu") -> Generator | Translator:
    backend.namespace(device)  # refuse a bad device before any download
    if isinstance(model, str) and model.startswith("hf:"):
        loaded: Any = published.load(published.download(model.removeprefix("hf:")))
    elif is_published(Path(model)):
        loaded = published.load(Path(model))
    else:
        loaded = Folder(model).load()
    loaded.model.to(device)
    return loaded


def is_published(path: Path) -> bool:
    with contextlib.suppress(InputError):  # Folder names what is wrong
        return "model_type" in published.read_json(path / "config.json")
    return False


def load_translator(model: str | Path, device: str) -> Translator:
    if not isinstance(loaded := load(model, device), Translator):
        raise InputError(f"{model} is a language model, and not a translator; use generate")
    return loaded


def load_generator(model: str | Path, device: str) -> Generator:
    if not isinstance(loaded := load(model, device), Generator):
        raise InputError(f"{model} is a translator, and not a language model; use translate")
    return loaded
