"""Where a NaN or an infinity began. `find_nan` and the explorer both ask here."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..autograd.rules import Result
from ..autograd.tensor import raw
from ..support import backend
from ..support.backend import Array

KINDS = (np.isnan, lambda x: x == np.inf, lambda x: x == -np.inf)  # a mask's −∞ is suspected last


def fault_of(*arrays: Any) -> str | None:
    """The worst that they hold: "NaN", "infinity" or nothing."""
    floats = [x for x in map(raw, arrays) if hasattr(x, "dtype") and backend.is_float(x.dtype)]
    faulty = [x for x in floats if not np.isfinite(x).all()]
    if not faulty:
        return None
    return "NaN" if any(np.isnan(x).any() for x in faulty) else "infinity"


@dataclass(eq=False)
class Suspect:
    """An op whose value is not finite."""

    about: Any  # what its recorder wants to know of it
    run: Callable[..., Result]
    inputs: list[Any]
    makers: list["Suspect | None"]  # of each input


class Trail(NamedTuple):
    ops: list[Any]  # those that a fault came through, from the last back to the first
    fault: str  # what it was at first
    input: int | None  # the first op's input that already had it, if that op did not make it


class Suspects:
    def __init__(self) -> None:
        self.by_value: dict[int, tuple[Any, Suspect]] = {}  # by id, with a weak reference

    def note(self, about: Any, run: Callable[..., Result], inputs: Any, value: Any) -> Any:
        """Returns the value as a Tensor will hold it, so that it is known again as an input."""
        value = np.asarray(value) if isinstance(value, np.generic) else value
        if fault_of(value):
            arrays = [raw(x) for x in inputs]
            suspect = Suspect(about, run, arrays, [self.maker_of(x) for x in arrays])
            self.remember(raw(value), suspect)
        return value

    def remember(self, value: Array, suspect: Suspect) -> None:
        """Only while the value lives, or a long run with masks would keep every step's scores."""
        key = id(value)
        self.by_value[key] = weakref.ref(value, lambda _: self.by_value.pop(key, None)), suspect

    def maker_of(self, value: Any) -> Suspect | None:
        return self.by_value[id(value)][1] if id(value) in self.by_value else None

    def trail_of(self, value: Any) -> Trail:
        """Follows the worst numbers of a value back. Faults that did it no harm are passed by."""
        value = raw(value)
        places = next(kind(value) for kind in KINDS if kind(value).any())
        ops, suspect, blamed = [], self.maker_of(value), None
        while suspect:
            ops.append(suspect.about)
            blamed, places = input_to_blame(suspect, places)
            if blamed is None:
                break
            value, suspect = suspect.inputs[blamed], suspect.makers[blamed]
        return Trail(ops, str(fault_of(value[places])), blamed)


def input_to_blame(suspect: Suspect, places: Array) -> tuple[int | None, Array]:
    """Which input spoils these places of the value, and from which places of its own.

    The op runs again on finite inputs, and then with one kind of fault put back into one of them.
    """

    faulty = {i: x for i, x in enumerate(suspect.inputs) if fault_of(x)}
    if not faulty:
        return None, places
    healed = list(suspect.inputs)
    for i, x in faulty.items():
        healed[i] = np.where(np.isfinite(x), x, np.ones_like(x))

    def is_finite(inputs: list[Any]) -> Array:
        with np.errstate(all="ignore"):
            return np.isfinite(suspect.run(*inputs)[0])

    curable = places & is_finite(healed)

    def spoils(i: int, put_back: Array) -> bool:
        trial = [*healed[:i], np.where(put_back, faulty[i], healed[i]), *healed[i + 1 :]]
        return bool(put_back.any() and (curable & ~is_finite(trial)).any())

    for kind in KINDS:
        for i, x in faulty.items():
            if spoils(i, kind(x)):
                return i, narrowed(kind(x), functools.partial(spoils, i))
    return None, places


def narrowed(places: Array, spoils: Callable[[Array], bool]) -> Array:
    """Halves them while a half still does the harm, since the rest may have another cause."""
    while (count := places.sum()) > 1:
        is_early = places.cumsum().reshape(places.shape) <= count // 2
        half = next(filter(spoils, (places & is_early, places & ~is_early)), None)
        if half is None:
            break
        places = half
    return places
