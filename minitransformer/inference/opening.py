"""From MODEL, which is a run folder, a published model's folder or hf:OWNER/NAME, to a model."""

import contextlib
import os
from pathlib import Path
from typing import Any, overload

from ..hub import published
from ..hub.reading import read_json
from ..models.language import LanguageModel
from ..runs import built_in
from ..runs.folder import Folder
from ..runs.formats import OWN_TASK, Run
from ..support import backend
from ..support.errors import InputError, rephrased
from .generator import Generator
from .translator import Translator


@overload
def load(run_dir: str | os.PathLike[str], device: str = "cpu") -> Translator | Generator: ...
@overload
def load(run_dir: str | os.PathLike[str], device: str = "cpu", *, model: Any) -> Any: ...
def load(run_dir: str | os.PathLike[str], device: str = "cpu", model: Any = None) -> Any:
    """Open a run folder, a published model's folder, or "hf:OWNER/NAME".

    A translator gives a Translator, a language model a Generator, and a run of `train` its model.
    `model` is a class of your own, or an instance to load the weights into.
    """
    backend.namespace(device)  # refuse a bad device before any download
    if is_on_the_hub := isinstance(run_dir, str) and run_dir.startswith("hf:"):
        model, tokenizer = read_published(published.download(str(run_dir)[3:]), model)
    elif is_published(Path(run_dir)):
        model, tokenizer = read_published(Path(run_dir), model)
    else:
        model, tokenizer = Folder(run_dir).read_model(model)
    model.to(device)
    if tokenizer is None:
        return model
    loaded = (Generator if isinstance(model, LanguageModel) else Translator)(model, tokenizer)
    loaded.name = str(run_dir) if is_on_the_hub else Path(run_dir).resolve().name
    return loaded


def read_published(folder: Path, given: Any) -> tuple[LanguageModel, Any]:
    model, tokenizer = published.load(folder)
    if given is not None:
        built_in.check_kind(given, LanguageModel)
        with rephrased(InputError, before=f"{folder} does not fit the model that was given: "):
            model = built_in.build(given, model.config, built_in.weights_of(model))
    return model, tokenizer


def is_published(path: Path) -> bool:
    with contextlib.suppress(InputError):  # Folder names what is wrong
        return "model_type" in read_json(path / "config.json")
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
    return load(place, device, model=given)


def load_translator(place: str | Path, device: str, given: Any = None) -> Translator:
    if not isinstance(loaded := load_with_tokenizer(place, device, given), Translator):
        raise InputError(f"{place} is a language model, and not a translator; use generate")
    return loaded


def load_generator(place: str | Path, device: str, given: Any = None) -> Generator:
    if not isinstance(loaded := load_with_tokenizer(place, device, given), Generator):
        raise InputError(f"{place} is a translator, and not a language model; use translate")
    return loaded
