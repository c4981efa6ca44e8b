"""Loading a model in Hugging Face's layout, from JSON and safetensors alone: no pickle or code."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ..data.exact_tokenizers import Missing, Pieces
from ..models.language import LanguageModel
from ..nn.module import about_to_load
from ..support.errors import InputError, rephrased, require
from ..support.fields import as_list
from ..support.modes import temporarily
from . import files, layouts
from .generator import Generator

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
NOT_WEIGHTS = (".attn.bias", ".attn.masked_bias", ".inv_freq")  # constants that older files hold


def download(name: str) -> Path:
    """The config comes first, so that a model that we cannot run costs no more."""
    hub = require("huggingface_hub", "hub")
    # The kinds of error depend on the library's version, and on its HTTP library.
    with rephrased(Exception, before=f"cannot download hf:{name}: "):
        layouts.from_their_config(read_json(Path(hub.hf_hub_download(name, "config.json"))))
        wanted = ["config.json", "generation_config.json", "tokenizer.json", INDEX]
        return Path(hub.snapshot_download(name, allow_patterns=[*wanted, "model*.safetensors"]))


def read_json(path: Path) -> dict[str, Any]:
    with rephrased(OSError, ValueError, TypeError, before=f"cannot read {path}: "):
        return dict(json.loads(path.read_bytes()))


def load(folder: Path) -> Generator:
    theirs = read_json(folder / "config.json")
    with rephrased(InputError, TypeError, AttributeError, before=f"{folder / 'config.json'}: "):
        family, config = layouts.from_their_config(theirs)
    with temporarily(about_to_load, True):
        model = LanguageModel(config)

    stored = tensors_in(folder, family.prefix)
    weights = {}
    for name, _ in model.named_parameters():
        parts = []
        for key in layouts.their_names(family, name):
            if key not in stored:
                raise InputError(f"{folder} lacks the weight {key}")
            array = files.read_array(*stored.pop(key), as_float32=True)
            parts.append(array.T.copy() if layouts.is_transposed(key) else array)
        if len({part.shape[1:] for part in parts}) > 1:
            raise InputError(f"the parts of {name} in {folder} do not fit together")
        weights[name] = np.concatenate(parts) if len(parts) > 1 else parts[0]
    if "lm_head.weight" in stored:  # a copy of the tied embedding, which loading checks
        weights["generator.weight"] = files.read_array(*stored.pop("lm_head.weight"), True)
    if extra := [key for key in stored if not key.endswith(NOT_WEIGHTS)]:
        raise InputError(f"{folder} has a weight that its config.json does not explain: {extra[0]}")
    with rephrased(InputError, before=f"the weights in {folder} do not fit its config.json: "):
        model.load_state_dict(weights, assign=True)
    return Generator(model, read_tokenizer(folder, theirs))


def tensors_in(folder: Path, prefix: str) -> dict[str, tuple[Path, str]]:
    """Where each tensor is, by its full name. GPT-2's own file leaves the prefix out."""
    if (folder / WEIGHTS).exists():
        names = [WEIGHTS]
    elif (folder / INDEX).exists():
        names = sorted(set(map(str, read_json(folder / INDEX).get("weight_map", {}).values())))
    else:
        raise InputError(f"{folder} has no {WEIGHTS}; a pickle (pytorch_model.bin) is never read")
    found = {}
    for name in names:
        if Path(name).name != name:
            raise InputError(f"{folder / INDEX} names a file outside its folder: {name}")
        with files.opened(folder / name) as file:
            for key in file.keys():  # noqa: SIM118
                whole = key if key.startswith((prefix, "lm_head.")) else prefix + key
                found[whole] = folder / name, key
    return found


def read_tokenizer(folder: Path, config: dict[str, Any]) -> Any:
    path, generation = folder / "tokenizer.json", folder / "generation_config.json"
    if not path.exists():
        return Missing(path)
    ids = config | (read_json(generation) if generation.exists() else {})
    text = path.read_bytes().decode(errors="replace")
    return Pieces.of(text, ids.get("bos_token_id"), as_list(ids.get("eos_token_id")))
