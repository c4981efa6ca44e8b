"""Describe a model: its kind, its size, its settings and the names of its weights."""

import argparse
import dataclasses
import re

from ..models.config import LANGUAGE_ONLY
from ..runs import loading
from ..runs.folder import Folder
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
    if records := Folder(args.model).read_metrics():
        validated = [record for record in records if "valid_loss" in record] or [{}]
        facts["step"] = records[-1]["step"]
        facts |= {name: x for name, x in validated[-1].items() if name.startswith("valid_")}
    for name, weight in model.named_parameters():  # as --freeze takes them
        facts[re.sub(r"\.\d+\.", ".*.", name)] = "x".join(map(str, weight.shape))
    for name, value in facts.items():
        print(name, value)
