"""Dataclass fields that carry their own help and limits, so that each is stated once."""

import dataclasses
import difflib
import math
import numbers
import typing
from collections.abc import Iterable
from typing import Any

from .errors import InputError

KINDS: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, str: str, bool: bool}
WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def field(default: Any, help: str, **limits: Any) -> Any:
    """A setting. The limits are `least`, `above`, `below` and `choices`."""
    return dataclasses.field(default=default, metadata={"help": help, **limits})


def kind_of(setting: dataclasses.Field[Any]) -> type:
    """int for both `int` and `int | None`."""
    return typing.cast(type, (typing.get_args(setting.type) or [setting.type])[0])


def validate(settings: Any) -> None:
    for setting in dataclasses.fields(settings):
        value, limits, kind = getattr(settings, setting.name), setting.metadata, kind_of(setting)
        if value is None and typing.get_args(setting.type):
            continue
        if not isinstance(value, KINDS[kind]) or isinstance(value, bool) != (kind is bool):
            wanted = WORDS[kind]
        elif kind is float and not math.isfinite(value):
            wanted = "finite"
        elif "choices" in limits and value not in limits["choices"]:
            wanted = "one of " + ", ".join(limits["choices"])
        elif "least" in limits and value < limits["least"]:
            wanted = f"at least {limits['least']}"
        elif "above" in limits and value <= limits["above"]:
            wanted = f"above {limits['above']}"
        elif "below" in limits and value >= limits["below"]:
            wanted = f"below {limits['below']}"
        else:
            continue
        raise InputError(f"{setting.name} must be {wanted}, not {value!r}")


def check_known(what: str, name: str, known: Iterable[str]) -> None:
    if name not in (known := list(known)):
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        raise InputError(f"unknown {what} {name!r}; the nearest is {nearest!r}")
