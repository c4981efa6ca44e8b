"""The slot that a kernel fills. With kernels/ taken away, everything runs as it is written."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

SLOTS: dict[str, Any] = {}  # by name
TWINS: dict[str, Callable[..., Any]] = {}  # by name, what kernels/ offers


def replaceable(plain: Function) -> Function:
    """Let kernels/ offer a faster twin. Where the twin gives NotImplemented, `plain` runs."""
    name = plain.__qualname__

    @functools.wraps(plain)
    def slot(*args: Any, **kwargs: Any) -> Any:
        result = TWINS[name](args, kwargs) if name in TWINS else NotImplemented
        return plain(*args, **kwargs) if result is NotImplemented else result

    SLOTS[name] = slot
    return cast(Function, slot)
