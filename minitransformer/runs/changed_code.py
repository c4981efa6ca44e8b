"""How the running code differs from its own release, since weights mean nothing without it.

A run records only the differences. So one that has none opens quietly in any later release.
"""

import inspect
import textwrap
from typing import Any

from .. import nn
from ..kernels.edits import digest_of, edited_files
from ..support.package import PACKAGE

Changes = dict[str, str]  # a digest of each edited file, and of each class of the user's
UNKNOWN = ""  # in place of a digest. It agrees with any


def changes_in(model: nn.Module) -> Changes:
    """Search plays no part in what the weights learn, so it is left out."""
    found = {name: x for name, x in edited_files().items() if not name.startswith("decoding/")}
    for kind in {base for module in model.modules() for base in type(module).__mro__}:
        methods = list(filter(inspect.isfunction, vars(kind).values()))
        if methods and not kind.__module__.startswith(f"{PACKAGE}."):
            found[kind.__name__] = digest_of_class(kind, methods)
    return dict(sorted(found.items()))


def digest_of_class(kind: type, methods: list[Any]) -> str:
    """Method by method, because a notebook keeps the source of a function, but not of a class."""
    numbers = {name: x for name, x in vars(kind).items() if isinstance(x, int | float)}
    numbers.pop("__firstlineno__", None)
    try:
        sources = [textwrap.dedent(inspect.getsource(method)) for method in methods]
    except OSError:  # it was typed at Python's prompt
        return UNKNOWN
    return digest_of("".join(sources) + repr(numbers))


def differences(recorded: Changes, now: Changes) -> list[str]:
    def differs(before: str | None, after: str | None) -> bool:
        return None in (before, after) or (before != after and UNKNOWN not in (before, after))

    return [name for name in recorded | now if differs(recorded.get(name), now.get(name))]


def of_the_model(names: Any) -> list[str]:
    """Without the files that matter only to further training."""
    return [name for name in names if not name.startswith(("optim/", "training/"))]


def warning(run: Any, names: list[str]) -> str:
    cause = f"{run} was trained with other code than is running now"
    return f"{cause}, so its results may be wrong; changed: {', '.join(names)}"
