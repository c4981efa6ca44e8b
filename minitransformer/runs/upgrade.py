"""Formats 1 to 4, turned into the present one as they are read. No file changes by being read."""

import json
import sys
from typing import Any, NamedTuple

import numpy as np

from ..data.text import Tidy, clean, composed
from .built_in import Weights
from .changed_code import UNKNOWN
from .formats import LANGUAGE_TASKS, Run, checksum, sha256

VALID = "valid_"  # before the name of each validation score, in the metrics

# Format 1 has no checksum. But its id is a digest of these settings, in this order.
FORMAT_1_SETTINGS = """
    vocab_size max_length preset seed batch_tokens batch_sentences smoothing lr_factor warmup
    cooldown_start cooldown_end clip_norm precision split valid_every bleu_tokenize average
    encoder_layers decoder_layers d_model d_ff heads activation norm_first dropout
    attention_dropout activation_dropout tie positions max_positions window
"""


class Reading(NamedTuple):
    """How a run reads its data. It goes on as it began, or its data would change under it."""

    between_texts: tuple[str, ...] = ("\n",)  # --text files; the one that fits its digest is used
    most_held_out: int = 200_000  # characters of --text, for validation
    starts_windows: bool = True  # with the start token, if the tokenizer adds one to a text
    tidy_answers: Tidy = composed


def reading_of(run: Run | None) -> Reading:
    if run and run.begun_in < 4:
        return Reading(("\n", ""), sys.maxsize, False, clean)
    return Reading()


def config(content: dict[str, Any], version: int) -> dict[str, Any] | None:
    """The content of config.json without its checksum, or None if it has been edited."""
    if version == 1:
        values = content["model"] | content["training"]
        origin = [{x: values[x] for x in FORMAT_1_SETTINGS.split()}, content["data_sha256"]]
        if sha256(json.dumps(origin).encode())[:16] != content["run_id"] or values["pad_id"]:
            return None
        content["task"] = "copy" if content["tokenizer"] == "digits" else "translation"
    elif content.pop("sha256") != checksum(content):
        return None
    if version < 4:
        content = {"init_sha256": None, "own": {}, "begun_in": version} | content
        content["changed_code"] = dict(map(change, content.get("changed_code", {}).items()))
    return content


def change(entry: tuple[str, str]) -> tuple[str, str]:
    """Format 3 has a digest of each method's bytecode, which says only that its class was there."""
    name, _ = entry
    return entry if name.endswith(".py") else (name.rpartition(".")[0] or name, UNKNOWN)


def checkpoint(arrays: Weights, about: dict[str, Any], run: Run) -> tuple[Weights, dict[str, Any]]:
    """Until format 4, the optimizer's arrays had names such as mean/WEIGHT."""
    if "optimized" in about:
        return arrays, about
    weights = {key: x for key, x in arrays.items() if key.startswith("weights/")}
    names = [key.removeprefix("weights/") for key in weights]
    state = {"optimizer/steps": np.array(about["updates"])}
    for key in arrays.keys() - weights.keys():
        kind, _, name = key.partition("/")
        state[f"optimizer/{names.index(name)}.{kind}"] = arrays[key]
    for i, name in enumerate(names):
        if updates := about.get("updates_of", {}).get(name, about["updates"]):
            state[f"optimizer/{i}.step"] = np.array(updates)
    history = [result(row, run) for row in about["progress"]["history"]]
    new = {"optimizer": ["dict", []], "optimized": names, "attributes": {}}
    return weights | state, about | new | {"progress": about["progress"] | {"history": history}}


def result(row: list[Any], run: Run) -> list[Any]:
    """In formats 1 and 2, a validation is its step, its loss and its BLEU."""
    step, loss, bleu = row
    if isinstance(loss, dict):
        return row
    return [step, {"loss": loss} | ({} if run.task in LANGUAGE_TASKS else {"bleu": bleu}), ""]


def scores(about: dict[str, Any], metrics: list[dict[str, Any]]) -> dict[str, float]:
    """Formats 1 and 2 have a model's scores in the metrics alone, and none for an average."""
    row = next((x for x in metrics if about.get("source") == f"step {x['step']}"), {})
    return {key.removeprefix(VALID): x for key, x in row.items() if key.startswith(VALID)}
