"""How the running code differs from its own release, since weights mean nothing without it.

A run records only the differences. So one that has none opens quietly in any later release.
"""

import contextlib
import inspect
import json
from typing import Any

from .. import nn
from ..autograd.tensor import Tensor
from ..kernels import guard
from .formats import sha256

Changes = dict[str, str]  # the name of each edited file or replaced function, and a digest of it


def changes_in(model: nn.Module) -> Changes:
    """Search plays no part in what the weights learn, so it is left out."""
    found = edited_files()
    found |= {name: sha256(repr(outline(f)).encode())[:16] for name, f in replaced(model).items()}
    return {name: found[name] for name in sorted(found) if not name.startswith("decoding")}


def edited_files() -> Changes:
    with contextlib.suppress(OSError, ValueError):  # there may be no source to read
        proven = json.loads(guard.PROVEN.read_bytes())
        digests = {name: guard.digest_of(name) for name in guard.WATCHED}
        return {f"{k.replace('.', '/')}.py": x for k, x in digests.items() if x != proven.get(k)}
    return {}


def replaced(model: nn.Module) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for owner, snapshot in guard.STOCK.items():
        now = {name: getattr(owner, name) for name in snapshot.functions}
        found |= {f"{snapshot.label}.{k}": f for k, f in now.items() if f != snapshot.functions[k]}
    for name, f in nn.rules.ACTIVATIONS.items():
        if f is not guard.ACTIVATIONS.get(name):
            found[f"ACTIVATIONS[{name!r}]"] = f
    # The guard has no need to watch constructors, Tensor, or a class that is not ours.
    for kind in {base for x in model.modules() for base in type(x).__mro__} | {Tensor}:
        for name, f in vars(kind).items():
            if inspect.isfunction(f) and not guard.is_ours(f) and f not in found.values():
                found[f"{kind.__name__}.{name}"] = f
    return found


def outline(x: Any) -> Any:
    """A function's instructions and the constants that it reads, alike in every process."""
    if isinstance(x, tuple):
        return [outline(each) for each in x]
    if inspect.iscode(x):
        return x.co_code, x.co_names, outline(x.co_consts)
    if not inspect.isfunction(x):
        return x if isinstance(x, int | float | str) else getattr(x, "__name__", type(x).__name__)
    values = [*(x.__defaults__ or ())]
    with contextlib.suppress(ValueError):  # a variable that has no value yet
        seen = inspect.getclosurevars(x)
        values += [*seen.nonlocals.values(), *seen.globals.values()]
    return outline(x.__code__), sorted(repr(v) for v in values if isinstance(v, int | float | str))


def differences(recorded: Changes, now: Changes) -> list[str]:
    return [name for name in recorded | now if recorded.get(name) != now.get(name)]


def warning(run: Any, names: list[str]) -> str:
    cause = f"{run} was trained with other code than is running now"
    return f"{cause}, so its results may be wrong; changed: {', '.join(names)}"
