"""config.json: the current format, the migration from older ones, and the check for edits."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from ..models.config import Config
from .files import as_json
from .settings import NAMES, Settings, fixed

FORMAT_VERSION = 3
LANGUAGE_TASKS = ("language", "answers")
OWN_TASK = "own"  # that of `mt.train`


@dataclass(frozen=True)
class Run:
    """The content of config.json."""

    model: Any  # a Config, or None for a program's own model that has none
    training: Settings
    task: str
    tokenizer: str  # its kind
    tokenizer_sha256: str
    data_sha256: str
    run_id: str  # stamped on each file of arrays, so that one from another run is refused
    # Formats 1 and 2 lack these.
    init_sha256: str | None = None  # of the weights that --init gave
    changed_code: dict[str, str] = dataclasses.field(default_factory=dict)  # see changed_code.py
    own: dict[str, Any] = dataclasses.field(default_factory=dict)  # see stock.py


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checksum(content: dict[str, Any]) -> str:
    """Of all but what a resumed run may change."""
    lasting = content | {"training": fixed(content["training"])}
    return sha256(json.dumps(lasting, sort_keys=True).encode())


def run_id_of(values: dict[str, Any], data_sha256: str) -> str:
    """A digest of the data and of the fixed settings, in the order of their fields."""
    in_order = {name: values[name] for name in NAMES if name in values}
    return sha256(json.dumps([fixed(in_order), data_sha256]).encode())[:16]


def to_json(run: Run) -> bytes:
    content = dataclasses.asdict(run)
    if not run.data_sha256:  # `mt.train` or `save` made it, so most settings played no part
        usual = vars(Settings())
        content["training"] = {k: x for k, x in content["training"].items() if x != usual[k]}
    return as_json({"format_version": FORMAT_VERSION, **content, "sha256": checksum(content)})


def is_unedited(content: dict[str, Any], version: int) -> bool:
    """This takes the checksum out of `content`."""
    if version == 1:  # it has no checksum, but an edit changes what its id should be
        run_id = run_id_of(content["model"] | content["training"], content["data_sha256"])
        return bool(run_id == content["run_id"] and content["model"]["pad_id"] == 0)
    return bool(content.pop("sha256") == checksum(content))


def from_content(content: dict[str, Any], version: int) -> Run:
    if version == 1:
        content["task"] = "copy" if content["tokenizer"] == "digits" else "translation"
    config = content.pop("model")
    return Run(config and Config(**config), Settings(**content.pop("training")), **content)
