"""What `minitransformer info` says of a model."""

import dataclasses
import re
from typing import Any

from ..models.config import LANGUAGE_ONLY
from ..runs import loading
from ..runs.folder import Folder
from ..runs.generator import Generator


def describe(source: str) -> dict[str, Any]:
    loaded = loading.load(source)
    model, is_language = loaded.model, isinstance(loaded, Generator)
    unused = ("src_vocab_size", "pad_id", "encoder_layers") if is_language else LANGUAGE_ONLY
    settings = dataclasses.asdict(model.config).items()
    facts = {
        "kind": "language model" if is_language else "translator",
        "parameters": sum(x.size for x in model.parameters()),
        "tokenizer": getattr(type(loaded.tokenizer), "kind", "none"),
        **{name: value for name, value in settings if name not in unused and value is not None},
    }
    if records := Folder(source).read_metrics():
        validated = [record for record in records if "valid_loss" in record] or [{}]
        facts["step"] = records[-1]["step"]
        facts |= {name: x for name, x in validated[-1].items() if name.startswith("valid_")}
    for name, weight in model.named_parameters():  # as --freeze takes them
        facts[re.sub(r"\.\d+\.", ".*.", name)] = "x".join(map(str, weight.shape))
    return facts
