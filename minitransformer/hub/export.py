"""Writing a model for PyTorch: a folder that transformers loads, or a translator's state dict."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ..data.exact_tokenizers import Missing
from ..models.language import LanguageModel
from ..runs import built_in, changed_code, files
from ..runs.files import as_json
from ..support.errors import InputError
from . import layouts
from .tokenizer_files import class_of, special_tokens


def export(model: Any, tokenizer: Any, out: Path) -> None:
    files.check_empty(out)
    convert = for_transformers if isinstance(model, LanguageModel) else for_torch
    weights, others = convert(model, tokenizer)
    with files.filling(out):
        with files.replacing(out / "model.safetensors") as partial:
            safetensors.numpy.save_file(weights, partial, {"format": "pt"})
        for name, content in others.items():
            files.write_bytes(out / name, content)


def for_torch(model: Any, tokenizer: Any) -> tuple[dict[str, np.ndarray], dict[str, bytes]]:
    """A tied weight is stored under each of its names, as a strict `load_state_dict` wants."""
    others = {"config.json": as_json(dataclasses.asdict(model.config))}
    saved = tokenizer.saved
    return model.state_dict(), others | ({"tokenizer.model": saved} if saved else {})


def for_transformers(model: Any, tokenizer: Any) -> tuple[dict[str, np.ndarray], dict[str, bytes]]:
    c, weights = model.config, {}
    family, config = layouts.to_their_config(c)
    if cause := built_in.difference(model):
        advice = "if it computes the same, export an mt.LanguageModel with its weights"
        raise InputError(f"transformers cannot run this model, because {cause}; {advice}")
    if names := changed_code.of_the_model(x for x in changed_code.changes_in(model) if "/" in x):
        raise InputError(f"transformers would run it without your edits to {', '.join(names)}")
    for name, parameter in model.named_parameters():
        keys, array = list(layouts.their_names(family, name)), parameter.numpy()
        # Q, K and V, of which the last two may be narrower; or else equal parts.
        cuts = [c.d_model, (c.d_model + len(array)) // 2] if len(keys) == 3 else len(keys)
        for key, part in zip(keys, np.split(array, cuts), strict=True):
            weights[key] = np.ascontiguousarray(part.T if layouts.is_transposed(key) else part)
    if not tokenizer.kept:
        ends = list(tokenizer.ends)
        config["bos_token_id"] = tokenizer.start
        config["eos_token_id"] = ends[0] if len(ends) == 1 else ends or None
    written = tokenizer.kept | {"config.json": config | tokenizer.kept.get("config.json", {})}
    if not isinstance(tokenizer, Missing):
        written |= tokenizer_files(tokenizer, config["model_type"])
    return weights, {name: as_json(content) for name, content in written.items() if content}


def tokenizer_files(tokenizer: Any, model_type: str) -> dict[str, Any]:
    """For transformers' general class, which reads tokenizer.json as it stands, as we do."""
    content = json.loads(tokenizer.to_json())
    if tokenizer.is_ours:
        content["normalizer"] = {"type": "NFC"}  # as `Generator.encode` does
    given = tokenizer.kept.get("tokenizer_config.json", {})
    kind = class_of(given, {"model_type": model_type})
    assumed = special_tokens({}, kind, tokenizer.model) if tokenizer.kept else {}
    settings = {"clean_up_tokenization_spaces": False, **assumed, **given}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    settings.pop("auto_map", None)  # it names code, which is not exported
    # Otherwise there may be token_type_ids too, whose embeddings GPT-2 would add to the tokens'.
    settings["model_input_names"] = ["input_ids", "attention_mask"]
    return {"tokenizer.json": content, "tokenizer_config.json": settings}
