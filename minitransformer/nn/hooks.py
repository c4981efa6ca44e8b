"""A hook, as a module keeps it."""

import warnings
from collections.abc import Callable
from typing import Any, Self

from ..autograd.tensor import Tensor
from ..autograd.trees import leaves_of

Hook = Callable[[Any, tuple[Any, ...], Any], Any]


class Handle:
    """A registered hook. `remove()` takes it off, and so does leaving a `with` block."""

    def __init__(self, module: Any, hook: Hook) -> None:
        self.module, self.hook = module, hook

    def __call__(self, module: Any, inputs: tuple[Any, ...], out: Any) -> Any:
        outputs = [x for x in leaves_of(out) if isinstance(x, Tensor)]
        for x in outputs:
            x.was_rebound = False
        changed = self.hook(module, inputs, out)
        if changed is None and any(x.was_rebound for x in outputs):
            problem = "in a hook, `out *= y` makes a new Tensor and leaves the output as it was"
            warnings.warn(f"{problem}; write `return out * y`", stacklevel=3)
        return changed

    def remove(self) -> None:
        self.module.forward_hooks = tuple(x for x in self.module.forward_hooks if x is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
