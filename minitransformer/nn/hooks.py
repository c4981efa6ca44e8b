"""A hook, as a module keeps it. The arguments and results are PyTorch's."""

from collections.abc import Callable
from typing import Any, Self

from ..autograd.tensor import Tensor
from ..autograd.trees import leaves_of
from ..support.errors import InputError
from .checks import expect

Hook = Callable[..., Any]


class Handle:
    """A registered hook. `remove()` takes it off, and so does leaving a `with` block."""

    def __init__(self, module: Any, where: str, hook: Hook, with_kwargs: bool, first: bool) -> None:
        expect(callable(hook), f"a hook must be a function, not {type(hook).__name__}")
        self.module, self.where, self.hook, self.with_kwargs = module, where, hook, with_kwargs
        others = getattr(module, where)
        setattr(module, where, (self, *others) if first else (*others, self))

    def before(self, module: Any, args: Any, kwargs: Any) -> Any:
        """The arguments for `forward`."""
        if not self.with_kwargs:
            changed = self.run(module, args, given=args)
            changed = args if changed is None else changed
            return changed if isinstance(changed, tuple) else (changed,), kwargs
        changed = self.run(module, args, kwargs, given=(args, kwargs))
        if changed is None:
            return args, kwargs
        is_pair = isinstance(changed, tuple) and len(changed) == 2 and isinstance(changed[1], dict)
        expect(is_pair, "a pre-hook with_kwargs must return None, or (args, kwargs)")
        return changed

    def after(self, module: Any, args: Any, kwargs: Any, out: Any) -> Any:
        """The module's output."""
        inputs = (args, kwargs) if self.with_kwargs else (args,)
        changed = self.run(module, *inputs, out, given=out)
        return out if changed is None else changed

    def run(self, *arguments: Any, given: Any) -> Any:
        tensors = [x for x in leaves_of(given) if isinstance(x, Tensor)]
        for x in tensors:
            x.was_rebound = False
        changed = self.hook(*arguments)
        if changed is None and any(x.was_rebound for x in tensors):
            problem = "in a hook, `out *= y` makes a new Tensor and leaves the old one as it was"
            raise InputError(f"{problem}; write `return out * y`")
        return changed

    def remove(self) -> None:
        others = (x for x in getattr(self.module, self.where) if x is not self)
        setattr(self.module, self.where, tuple(others))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()
