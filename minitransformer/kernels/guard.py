"""The one switch. Twins run only while the code that they stand in for is as shipped.

An edit to one of its files shows in a digest, kept in proven.json. A function or a table entry
that a running program swaps shows against a snapshot, taken at import.
"""

import hashlib
import inspect
import json
import operator
import re
import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from .. import nn, optim  # noqa: F401
from ..autograd.tensor import depth
from ..decoding import beam, greedy, prompts, sampling  # noqa: F401  (so that they are watched)
from ..models import language, transformer  # noqa: F401
from ..support.errors import log_note
from ..support.modes import Mode, temporarily
from ..support.workers import is_debugging

PROVEN = Path(__file__).with_name("proven.json")
PACKAGE = __name__.partition(".")[0]
WATCHED = [
    *(f"autograd.{x}" for x in ("graph", "rules", "tensor")),
    *(f"nn.{x}" for x in ("rules", "activations", "functional", "losses", "masks", "positions")),
    *(f"nn.{x}" for x in ("module", "layers", "attention", "blocks", "cache", "llama", "checks")),
    *("nn.pattern", "models.transformer", "models.language", "optim.rules", "optim.optimizers"),
    *("optim.schedules", "decoding.decoder", "decoding.greedy", "decoding.prompts"),
    *("decoding.beam", "support.streams", "support.backend"),
]
MODULES = {name: sys.modules[f"{PACKAGE}.{name}"] for name in WATCHED}
# Twins call these as the plain code does, so a swap there takes effect anyway.
SHARED = ("autograd.tensor", "nn.module", "nn.checks", "support.backend")
# A docstring or a comment, or else, as group 1, a string that may hold a #.
REMARK = re.compile(r'''"""(?s:.*?)"""|#.*|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')''')

enabled: ContextVar[bool | None] = ContextVar("enabled", default=None)
trusted = ContextVar("trusted", default=False)  # the caller has looked already, or is `check`
noted: set[str] = set()


def use_kernels(on: bool | None) -> Mode:
    """Turn all kernels on or off inside this block. With None, a GPU's must first prove right."""
    return temporarily(enabled, on)


def digest_of(name: str) -> str:
    """Of a module's code, whatever its comments, docstrings and blank lines."""
    text = Path(MODULES[name].__file__ or "").read_text("utf-8-sig")
    lines = (line.rstrip() for line in REMARK.sub(r"\1", text).splitlines())
    return hashlib.sha256("\n".join(filter(None, lines)).encode()).hexdigest()[:16]


def edited_file() -> str | None:
    try:
        proven = json.loads(PROVEN.read_bytes())
        edited = [name for name in WATCHED if digest_of(name) != proven.get(name)]
    except (OSError, ValueError):
        return "the source cannot be read"
    return f"{edited[0].replace('.', '/')}.py was edited" if edited else None


def is_ours(value: Any) -> bool:
    return callable(value) and str(getattr(value, "__module__", "")).startswith(f"{PACKAGE}.")


def methods_of(kind: type) -> set[str]:
    """Inherited ones too, since a program may hide those. Of Module's, only the call matters."""
    bases = [base for base in kind.__mro__ if base is not nn.Module and is_ours(base)]
    names = {name for base in bases for name, x in vars(base).items() if inspect.isfunction(x)}
    return names - {"__init__"} | ({"__call__"} if issubclass(kind, nn.Module) else set())


class Snapshot:
    """The functions that a module or a class has now."""

    def __init__(self, label: str, owner: Any, names: Iterable[str]) -> None:
        self.label, self.owner = label, owner
        self.functions = {name: getattr(owner, name) for name in sorted(names)}
        self.get = operator.attrgetter("__class__", *self.functions)  # all of them in one call
        self.names, self.values = frozenset(self.functions), self.get(owner)

    def swapped(self) -> str | None:
        if self.get(self.owner) == self.values:
            return None
        name = next(x for x, f in self.functions.items() if getattr(self.owner, x) is not f)
        return f"{self.label}.{name} was replaced"


class Announcing(ModuleType):
    """Looking at every function takes too long to do for each small op. So those look only once
    a module has been assigned to, and for as long as a swap is found.
    """

    suspicious = False
    culprit: tuple[Any, ...] = ()  # where the last swap was, which is the first place to look

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        Announcing.suspicious = True


def snapshots() -> Iterator[Snapshot]:
    for name in (name for name in WATCHED if name not in SHARED):
        (module := MODULES[name]).__class__ = Announcing
        ours = {key: x for key, x in vars(module).items() if is_ours(x)}
        yield Snapshot(name, module, (key for key, x in ours.items() if inspect.isfunction(x)))
        for key, x in ours.items():
            if inspect.isclass(x) and x.__module__ == module.__name__:
                yield Snapshot(f"{name}.{key}", x, methods_of(x))


EDITED = edited_file()
STOCK = {snapshot.owner: snapshot for snapshot in snapshots()}
ACTIVATIONS = dict(nn.rules.ACTIVATIONS)


def objection(skipped: Iterable[Any]) -> str | None:
    if nn.rules.ACTIVATIONS != ACTIVATIONS:
        return "an entry of ACTIVATIONS was replaced"
    for owner in (*Announcing.culprit, *STOCK) if Announcing.suspicious else skipped:
        if swap := STOCK[owner].swapped():
            Announcing.suspicious, Announcing.culprit = True, (owner,)
            return swap
    Announcing.suspicious = False
    return EDITED or ("a debugger is running" if is_debugging() else None)


def allows_twins(skipped: Iterable[Any] = STOCK) -> bool:
    """`skipped` has the classes whose methods the twin stands in for. They announce no swap."""
    if enabled.get() is False or depth.get():  # only a rule can take the Tensors of `mt.grad`
        return False
    reason = None if trusted.get() else objection(skipped)
    if reason and reason not in noted:
        noted.add(reason)
        log_note(f"{reason}, so the plain code runs in place of the kernels")
    return not reason


def is_stock(module: Any) -> bool:
    """Exactly one of our classes, with no method hidden by an attribute."""
    snapshot = STOCK.get(type(module))
    return snapshot is not None and snapshot.names.isdisjoint(module.__dict__)


def can_skip(*modules: Any) -> bool:
    """Whether a twin may do these modules' work without calling them."""
    return all(is_stock(x) and not (x.forward_hooks or x.forward_pre_hooks) for x in modules)
