"""Starting from a trained model: its shape, and which of its weights stay as they are."""

import os
from fnmatch import fnmatchcase
from typing import Any

from ... import nn
from ...data.text import Note
from ...inference import opening
from ...inference.generator import Generator
from ...runs import files
from ...runs.built_in import Weights, weights_of
from ...runs.settings import MODEL_FIELDS
from ...support.errors import InputError, rephrased
from ..resuming import Earlier


def load_initial(init: Any, saved: Earlier | None, kind: type | None) -> tuple[Any, str | None]:
    """The model of --init, if it is needed, and a digest of its weights.

    On resuming, it is known by that digest, as text is. Format 2 recorded only its path.
    """
    before, digest = (saved.run.training.init, saved.run.init_sha256) if saved else (None, None)
    has_checkpoint = saved and saved.checkpoint
    init = init or before
    same_path = init and before and os.path.realpath(str(init)) == os.path.realpath(before)
    if not init or (same_path and has_checkpoint):
        return None, digest
    if saved and not (digest or same_path):
        raise InputError(f"cannot resume with init = {init!r}: the run was started with {before!r}")
    loaded = opening.load_with_tokenizer(str(init), "cpu", kind if opening.own_run(init) else None)
    found = files.checksum(weights_of(loaded.model), {})
    if digest and found != digest:
        cause = f"the weights of {init} are not those that the run was started from"
        raise InputError(f"cannot resume: {cause}")
    return None if has_checkpoint else loaded, found


def with_settings_of_model(loaded: Any, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, and the model's own settings. Of those, only its rates of dropout may be changed."""
    if given.get("text") and not isinstance(loaded, Generator):
        raise InputError(f"{given['init']} is a translator: give it pairs")
    own = {field.name: getattr(loaded.model.config, field.name) for field in MODEL_FIELDS}
    for name, value in own.items():
        if given.get(name, value) != value and "dropout" not in name:
            raise InputError(f"{name} cannot be {given[name]!r}: {given['init']} has {value!r}")
    if given.get("text"):
        return own | {"context": min(128, own["max_positions"])} | given
    return own | given


def starting_weights(initial: nn.Module, fresh: nn.Module, note: Note) -> Weights:
    """Those of --init. A class of the user's may have more, which start as it draws them."""
    weights = weights_of(initial)
    if type(fresh) is type(initial):
        return weights
    if added := {name: x for name, x in weights_of(fresh).items() if name not in weights}:
        note(f"{len(added)} weight(s) are not in --init, and start anew, such as {min(added)}")
    with rephrased(InputError, before=f"--init does not fit {type(fresh).__name__}: "):
        fresh.load_state_dict(weights | added, assign=True)
    return weights | added


def freeze(model: nn.Module, patterns: list[str]) -> None:
    """A pattern names a weight, or a module above it. `*` stands for anything."""
    named = {name: x for name, x in model.members() if isinstance(x, nn.Parameter)}  # tied ones too
    for pattern in patterns:
        names = [x for x in named if fnmatchcase(x, pattern) or fnmatchcase(x, pattern + ".*")]
        if not names:
            example = list(named)[2]
            raise InputError(f"--freeze {pattern} names no weight; they are named like {example}")
        for name in names:
            named[name].requires_grad = False
    if not any(x.requires_grad for x in named.values()):
        raise InputError("--freeze leaves no weight to train")
