"""Dataclass fields that carry their own help and limits, so that each is stated once."""

import dataclasses
import difflib
import functools
import numbers
import sys
import typing
from collections.abc import Iterable
from typing import Any

from .errors import InputError

KINDS: dict[type, Any] = {int: numbers.Integral, float: numbers.Real, str: str, bool: bool}
WORDS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


def field(default: Any, help: str, **about: Any) -> Any:
    """A setting. Its limits are `least`, `most`, `above`, `below` and `choices`.

    With `many`, it may be a list. For --help, `metavar` names its value, and `unset` says what
    a run does when it is None.
    """
    return dataclasses.field(default=default, metadata={"help": help, **about})


count = functools.partial(field, least=1)
fraction = functools.partial(field, least=0, below=1)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def shown(setting: dataclasses.Field[Any], value: Any) -> str:
    """A default, as --help and the docs give it."""
    return str(setting.metadata.get("unset", value) if value is None else value).lower()


def kind_of(setting: dataclasses.Field[Any]) -> type:
    """int for both `int` and `int | None`."""
    return typing.cast(type, (typing.get_args(setting.type) or [setting.type])[0])


def as_list(value: Any) -> list[Any]:
    """The values of a setting that may be given several times."""
    return value if isinstance(value, list) else [] if value is None else [value]


def validate(settings: Any) -> None:
    for setting in dataclasses.fields(settings):
        given = getattr(settings, setting.name)
        if given is None and typing.get_args(setting.type):
            continue
        for value in as_list(given) if setting.metadata.get("many") else [given]:
            if wanted := unmet(value, kind_of(setting), setting.metadata):
                raise InputError(f"{setting.name} must be {wanted}, not {value!r}")


def unmet(value: Any, kind: type, limits: Any) -> str | None:
    if not isinstance(value, KINDS[kind]) or isinstance(value, bool) != (kind is bool):
        return WORDS[kind]
    if kind is float and not abs(value) <= sys.float_info.max:
        return "finite"
    if "choices" in limits and value not in limits["choices"]:
        return "one of " + ", ".join(limits["choices"])
    if "least" in limits and value < limits["least"]:
        return f"at least {limits['least']}"
    if "most" in limits and value > limits["most"]:
        return f"at most {limits['most']}"
    if "above" in limits and value <= limits["above"]:
        return f"above {limits['above']}"
    return f"below {limits['below']}" if "below" in limits and value >= limits["below"] else None


def check_known(what: str, name: str, known: Iterable[str]) -> None:
    if name not in (known := list(known)):
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
        raise InputError(f"unknown {what} {name!r}; the nearest is {nearest!r}")
