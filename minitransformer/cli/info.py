"""Describe a model: its kind, its size, its settings and the names of its weights."""

import argparse
import dataclasses
import re
from typing import Any

from ..data.text import printable
from ..inference import opening
from ..inference.generator import Generator
from ..models.config import LANGUAGE_ONLY
from ..runs import files
from ..runs.folder import Folder
from ..runs.formats import LANGUAGE_TASKS, OWN_TASK
from ..runs.state import without_state
from ..runs.upgrade import VALID
from .common import add_model, own_class

KINDS = dict.fromkeys(LANGUAGE_TASKS, "language model") | {OWN_TASK: "your own"}
UNUSED = {
    "language model": ("src_vocab_size", "pad_id", "encoder_layers"),
    "translator": LANGUAGE_ONLY,
}


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)


def run(args: argparse.Namespace) -> None:
    folder, kind, own = Folder(args.model), own_class(args), opening.own_run(args.model)
    if own and (kind is None or own.task == OWN_TASK):  # the files say enough, without the class
        weights = without_state(files.read_arrays(folder.model)[0])
        config, tokenizer = own.model, own.tokenizer
        facts = {"kind": KINDS.get(own.task, "translator"), **own.own}
    else:
        loaded = opening.load(args.model, model=kind)
        weights, config = dict(loaded.model.named_parameters()), loaded.model.config
        tokenizer = getattr(type(loaded.tokenizer), "kind", "none")
        facts = {"kind": "language model" if isinstance(loaded, Generator) else "translator"}
        facts |= own.own if own else {"parameters": sum(x.size for x in weights.values())}
    facts["tokenizer"] = tokenizer
    settings, unused = dataclasses.asdict(config) if config else {}, UNUSED.get(facts["kind"], ())
    facts |= {name: x for name, x in settings.items() if name not in unused and x is not None}
    if folder.config.exists() and not opening.is_published(folder.path):
        facts |= training_of(folder)
    for name, weight in weights.items():  # as --freeze takes them
        facts[re.sub(r"\.\d+\.", ".*.", name)] = "x".join(map(str, weight.shape))
    for name, value in facts.items():
        print(printable(f"{name} {value}"))


def training_of(folder: Folder) -> dict[str, Any]:
    """The step and the scores are those of the model, which need not be the last step's."""
    about, facts = folder.about_model(), {}
    if source := about.get("source"):
        facts = {"source": source, "step": source.split()[-1]}
    facts |= {VALID + name: score for name, score in about["scores"].items()}
    if records := folder.read_metrics():
        facts["last_step"] = records[-1]["step"]
    if (run := folder.read_run()).changed_code:
        facts["changed_code"] = ", ".join(run.changed_code)
    return facts | {f"experiment.{name}": x for name, x in (run.experiment or {}).items()}
