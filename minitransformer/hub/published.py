"""Loading a model in Hugging Face's layout, from JSON and safetensors alone: no pickle or code."""

import glob
from pathlib import Path
from typing import Any

import numpy as np

from ..models.config import Config
from ..models.language import LanguageModel
from ..nn.module import about_to_load
from ..runs import files
from ..support.errors import InputError, rephrased, require
from ..support.modes import temporarily
from . import layouts
from .reading import read_json
from .tokenizer_files import NAMED_TEMPLATES, TEMPLATE, read_tokenizer

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
NOT_WEIGHTS = (".attn.bias", ".attn.masked_bias", ".inv_freq")  # constants that older files hold
SMALL_FILES = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]
SMALL_FILES += ["special_tokens_map.json", "added_tokens.json", TEMPLATE, NAMED_TEMPLATES, INDEX]


def download(name: str) -> Path:
    """Only the files that we read, and the config first, in case we cannot run the model."""
    hub = require("huggingface_hub", "hub")
    repository, at, revision = name.partition("@")
    if at and not revision:
        raise InputError(f"hf:{name} lacks a branch, a tag or a commit after its @")
    where = {"repo_id": repository, "revision": revision or None}
    # The kinds of error depend on the library's version, and on its HTTP library.
    with rephrased(Exception, before=f"cannot download hf:{name}: "):
        read_config(Path(hub.hf_hub_download(filename="config.json", **where)))
        folder = Path(hub.snapshot_download(allow_patterns=[*SMALL_FILES, WEIGHTS], **where))
        if (shards := weight_files(folder)) != [WEIGHTS]:
            hub.snapshot_download(allow_patterns=list(map(glob.escape, shards)), **where)
    return folder


def read_config(path: Path) -> tuple[layouts.Family, Config]:
    theirs = read_json(path)
    with rephrased(InputError, before=f"{path}: "):
        return layouts.from_their_config(theirs)


def load(folder: Path) -> tuple[LanguageModel, Any]:
    """The model and its tokenizer."""
    family, c = read_config(folder / "config.json")
    tokenizer = read_tokenizer(folder, family)
    sizes = f"vocab_size {c.vocab_size}, width {c.d_model} and {c.max_positions} positions"
    too_large = f"{folder / 'config.json'}: a model with {sizes} is too large: "
    with rephrased(ValueError, MemoryError, before=too_large), temporarily(about_to_load, True):
        model = LanguageModel(c)

    stored = tensors_in(folder, family.prefix)
    weights = {}
    if "lm_head.weight" in stored and c.tie == "all":  # either name will do, and both must agree
        head = stored.pop("lm_head.weight")
        (embedding,) = layouts.their_names(family, "embedding.weight")
        if stored.setdefault(embedding, head) != head:
            weights["generator.weight"] = read_weight(*head)
    for name, _ in model.named_parameters():
        parts = []
        for key in layouts.their_names(family, name):
            if key not in stored:
                raise InputError(f"{folder} lacks the weight {key}")
            array = read_weight(*stored.pop(key))
            parts.append(array.T.copy() if layouts.is_transposed(key) else array)
        with rephrased(ValueError, before=f"the parts of {name} in {folder} do not fit together: "):
            weights[name] = np.concatenate(parts) if len(parts) > 1 else parts[0]
    if extra := [key for key in stored if not key.endswith(NOT_WEIGHTS)]:
        raise InputError(f"{folder} has a weight that its config.json does not explain: {extra[0]}")
    with rephrased(InputError, before=f"the weights in {folder} do not fit its config.json: "):
        model.load_state_dict(weights, assign=True)
    return model, tokenizer


def read_weight(path: Path, key: str) -> np.ndarray:
    return files.read_array(path, key, as_float32=True)


def weight_files(folder: Path) -> list[str]:
    if (folder / WEIGHTS).exists():
        return [WEIGHTS]
    if not (folder / INDEX).exists():
        raise InputError(f"{folder} has no {WEIGHTS}; a pickle (pytorch_model.bin) is never read")
    places = read_json(folder / INDEX).get("weight_map")
    if not places or not isinstance(places, dict):
        raise InputError(f"{folder / INDEX}: weight_map must give the file of each weight")
    for name in places.values():
        if not isinstance(name, str) or Path(name).name != name:
            raise InputError(f"{folder / INDEX}: weight_map names no file in its folder: {name!r}")
    return sorted(set(places.values()))


def tensors_in(folder: Path, prefix: str) -> dict[str, tuple[Path, str]]:
    """Where each tensor is, by its full name. GPT-2's own file leaves the prefix out."""
    found = {}
    for name in weight_files(folder):
        with files.opened(folder / name) as file:
            for key in file.keys():  # noqa: SIM118
                whole = key if key.startswith((prefix, "lm_head.")) else prefix + key
                found[whole] = folder / name, key
    return found
