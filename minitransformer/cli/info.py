"""Describe a model: its kind, its size, its settings and the names of its weights."""

import argparse
import dataclasses
import re
from typing import Any

from ..models.config import LANGUAGE_ONLY
from ..runs import loading
from ..runs.folder import VALID, Folder
from ..runs.generator import Generator
from .common import add_model


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)


def run(args: argparse.Namespace) -> None:
    loaded = loading.load(args.model)
    model, is_language = loaded.model, isinstance(loaded, Generator)
    unused = ("src_vocab_size", "pad_id", "encoder_layers") if is_language else LANGUAGE_ONLY
    settings = dataclasses.asdict(model.config).items()
    facts = {
        "kind": "language model" if is_language else "translator",
        "parameters": sum(x.size for x in model.parameters()),
        "tokenizer": getattr(type(loaded.tokenizer), "kind", "none"),
        **{name: value for name, value in settings if name not in unused and value is not None},
    }
    if (folder := Folder(args.model)).config.exists() and not loading.is_published(folder.path):
        facts |= training_of(folder)
    for name, weight in model.named_parameters():  # as --freeze takes them
        facts[re.sub(r"\.\d+\.", ".*.", name)] = "x".join(map(str, weight.shape))
    for name, value in facts.items():
        print(name, value)


def training_of(folder: Folder) -> dict[str, Any]:
    """The step and the scores are those of the model, which need not be the last step's."""
    about, facts = folder.about_model(), {}
    if source := about.get("source"):
        facts = {"source": source, "step": source.split()[-1]}
    facts |= {VALID + name: score for name, score in about["scores"].items()}
    if records := folder.read_metrics():
        facts["last_step"] = records[-1]["step"]
    if changed := folder.read_run().changed_code:
        facts["changed_code"] = ", ".join(changed)
    return facts
