"""config.json: the current format, the migration from older ones, and the check for edits."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from ..models.config import Config
from .settings import MAY_CHANGE, MODEL_FIELDS, Settings

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Run:
    """The content of config.json."""

    model: Config
    training: Settings
    task: str
    tokenizer: str  # its kind
    tokenizer_sha256: str
    data_sha256: str
    run_id: str  # stamped on each file of arrays, so that one from another run is refused


class Edited(ValueError):
    pass


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checksum(content: dict[str, Any]) -> str:
    """Of all but what a resumed run may change."""
    fixed = {name: x for name, x in content["training"].items() if name not in MAY_CHANGE}
    return sha256(json.dumps(content | {"training": fixed}, sort_keys=True).encode())


def to_json(run: Run) -> bytes:
    content = dataclasses.asdict(run)
    content = {"format_version": FORMAT_VERSION, **content, "sha256": checksum(content)}
    return json.dumps(content, indent=2).encode() + b"\n"


def from_content(content: dict[str, Any], version: int) -> Run:
    if version == 1:
        content = from_format_1(content)
    elif content.pop("sha256") != checksum(content):
        raise Edited
    return Run(Config(**content.pop("model")), Settings(**content.pop("training")), **content)


def from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """It has no task and no checksum, but its run_id is a digest of its settings, in order."""
    values = content["model"] | content["training"]
    names = (field.name for field in (*dataclasses.fields(Settings), *MODEL_FIELDS))
    fixed = {name: values[name] for name in names if name in values and name not in MAY_CHANGE}
    digest = sha256(json.dumps([fixed, content["data_sha256"]]).encode())
    if digest[:16] != content["run_id"] or content["model"]["pad_id"] != 0:
        raise Edited
    return content | {"task": "copy" if content["tokenizer"] == "digits" else "translation"}
