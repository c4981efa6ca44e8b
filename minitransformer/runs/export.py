"""Writing a model for PyTorch: a folder that transformers loads, or a translator's state dict."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..data.exact_tokenizers import Missing
from ..support.errors import InputError
from . import files, layouts
from .files import as_json
from .generator import Generator
from .translator import Translator


def export(loaded: Generator | Translator, out: Path) -> None:
    if out.exists() and (not out.is_dir() or os.listdir(out)):
        raise InputError(f"{out} is not an empty folder; choose a new --out")
    convert: Any = for_torch if isinstance(loaded, Translator) else for_transformers
    weights, others = convert(loaded)
    with files.writing(out):
        out.mkdir(parents=True, exist_ok=True)
    with files.replacing(out / "model.safetensors") as partial:
        safetensors.numpy.save_file(weights, partial, {"format": "pt"})
    for name, content in others.items():
        files.write_bytes(out / name, content)


def for_torch(loaded: Translator) -> tuple[dict[str, np.ndarray], dict[str, bytes]]:
    """A tied weight is stored under each of its names, as a strict `load_state_dict` wants."""
    others = {"config.json": as_json(dataclasses.asdict(loaded.model.config))}
    saved = loaded.tokenizer.saved
    return loaded.model.state_dict(), others | ({"tokenizer.model": saved} if saved else {})


def for_transformers(loaded: Generator) -> tuple[dict[str, np.ndarray], dict[str, bytes]]:
    c, tokenizer, weights = loaded.model.config, loaded.tokenizer, {}
    family, config = layouts.to_their_config(c)
    for name, parameter in loaded.model.named_parameters():
        keys, array = list(layouts.their_names(family, name)), parameter.numpy()
        # Q, K and V, of which the last two may be narrower; or else equal parts.
        cuts = [c.d_model, (c.d_model + len(array)) // 2] if len(keys) == 3 else len(keys)
        for key, part in zip(keys, np.split(array, cuts), strict=True):
            weights[key] = np.ascontiguousarray(part.T if layouts.is_transposed(key) else part)
    if isinstance(tokenizer, Missing):
        return weights, {"config.json": as_json(config)}
    ends = list(tokenizer.ends)
    config["bos_token_id"] = tokenizer.start
    config["eos_token_id"] = ends[0] if len(ends) == 1 else ends or None
    about = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    return weights, {
        "tokenizer.json": tokenizer.to_json().encode(),
        "tokenizer_config.json": as_json(about),
        "config.json": as_json(config),
    }
