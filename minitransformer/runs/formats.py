"""config.json in the present format, and the check for edits."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any, Self

from ..models.config import Config
from ..nn import Module
from . import changed_code
from .files import as_json
from .settings import Settings, fixed

FORMAT_VERSION = 5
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
    init_sha256: str | None  # of the weights that --init gave
    changed_code: dict[str, str]  # see changed_code.py
    own: dict[str, Any]  # the names of a program's own classes
    begun_in: int  # the format of its first step, which decides how its data is read
    experiment: dict[str, Any] | None = None  # what the caller of `mt.train` says was varied
    setup: dict[str, Any] = field(default_factory=dict)  # see training/experiment.py

    @classmethod
    def of(
        cls,
        model: Module,
        settings: Settings,
        task: str,
        tokenizer: Any,
        own: dict[str, Any],
        data_sha256: str = "",
        init_sha256: str | None = None,
        weights_sha256: str = "",
    ) -> Self:
        """A new run. Its id is a digest of all that it starts from."""
        config = config if isinstance(config := getattr(model, "config", None), Config) else None
        origin = [config and vars(config), fixed(vars(settings)), data_sha256, weights_sha256, own]
        return cls(
            model=config,
            training=settings,
            task=task,
            tokenizer=tokenizer.kind if tokenizer else "none",
            tokenizer_sha256=sha256(tokenizer.saved) if tokenizer else "",
            data_sha256=data_sha256,
            run_id=sha256(json.dumps(origin).encode())[:16],
            init_sha256=init_sha256,
            changed_code=changed_code.changes_in(model),
            own=own,
            begun_in=FORMAT_VERSION,
        )


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def checksum(content: dict[str, Any]) -> str:
    """Of all but what a resumed run may change."""
    lasting = content | {"training": fixed(content["training"])}
    return sha256(json.dumps(lasting, sort_keys=True).encode())


def to_json(run: Run) -> bytes:
    content = dataclasses.asdict(run)
    if not run.data_sha256:  # `mt.train` or `save` made it, so most settings played no part
        usual = vars(Settings())
        content["training"] = {k: x for k, x in content["training"].items() if x != usual[k]}
    return as_json({"format_version": FORMAT_VERSION, **content, "sha256": checksum(content)})


def from_content(content: dict[str, Any]) -> Run:
    config = content.pop("model")
    return Run(config and Config(**config), Settings(**content.pop("training")), **content)
