"""The slot that a kernel fills. With kernels/ taken away, every rule runs as it is written."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

SLOTS: dict[str, Any] = {}
CHOOSERS: dict[Any, Callable[..., Any]] = {}  # for each slot, what kernels/ has put in it


def replaceable(rule: Function) -> Function:
    """Let kernels/ offer a faster twin of `rule`. The twin steps aside if the rule is edited."""

    @functools.wraps(rule)
    def slot(*arrays: Any, **options: Any) -> Any:
        choose = CHOOSERS.get(slot)
        return choose(arrays, options) if choose else rule(*arrays, **options)

    SLOTS[rule.__name__] = slot
    return cast(Function, slot)
