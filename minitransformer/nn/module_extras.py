"""The parts of Module that a first reading can skip: state dicts, buffers, hooks and printing."""

import reprlib
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from ..autograd.tensor import Tensor, raw, tensor
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError

Hook = Callable[[Any, tuple[Any, ...], Any], Any]

# Weights that are about to be replaced are not drawn, and zeros take no memory until written.
about_to_load = ContextVar("about_to_load", default=False)


def initialise(module: Any) -> None:
    if not about_to_load.get():
        module.reset_parameters()


class Mismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Handle:
    """A registered hook. `remove()` takes it off, and so does leaving a `with` block."""

    def __init__(self, module: "Extras", hook: Hook) -> None:
        self.module, self.hook = module, hook

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args)

    def remove(self) -> None:
        self.module.forward_hooks = tuple(x for x in self.module.forward_hooks if x is not self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Extras:
    """Its helpers' names start with an underscore, so that no subclass's attribute hides one."""

    forward_hooks: tuple[Hook, ...] = ()
    buffer_names: Mapping[str, bool] = {}  # and whether each is saved

    def members(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor | np.ndarray) and not getattr(value, "is_parameter", False):
            old = vars(self).get(name)
            if isinstance(old, Tensor) and old.is_parameter and not getattr(value, "level", 0):
                warnings.warn(
                    f"{name} was a Parameter, and now is not, so it will not be trained or saved; "
                    f"to change its values, write {name}.data[...] = values",
                    stacklevel=2,
                )
        if name in self.buffer_names and value is not None and not isinstance(value, Tensor):
            value = tensor(value, device=backend.device_of(value))
        object.__setattr__(self, name, value)

    def register_forward_hook(self, hook: Hook) -> Handle:
        """Run `hook(module, inputs, output)` after each call. It may return a new output."""
        self.forward_hooks = (*self.forward_hooks, handle := Handle(self, hook))
        return handle

    def _run_hooks(self, inputs: tuple[Any, ...], out: Any) -> Any:
        for hook in self.forward_hooks:
            out = out if (changed := hook(self, inputs, out)) is None else changed
        return out

    def register_buffer(self, name: str, value: Any, persistent: bool = True) -> None:
        """A Tensor that moves with the module and, if persistent, is saved, but is not trained."""
        if not name or "." in name or (hasattr(self, name) and name not in self.buffer_names):
            raise InputError(f"a buffer needs a new name with no dot in it, not {name!r}")
        self.buffer_names = {**self.buffer_names, name: persistent}
        setattr(self, name, value)

    def _tensors(self, saved_only: bool = True) -> dict[str, Tensor]:
        """Parameters and buffers. As in PyTorch, a tied one appears under each of its names."""
        found = {}
        for path, member in [("", self), *self.members()]:
            if isinstance(member, Tensor):
                found[path] = member
                continue
            for name, persistent in member.buffer_names.items():
                if (persistent or not saved_only) and getattr(member, name) is not None:
                    found[f"{path}.{name}".lstrip(".")] = getattr(member, name)
        return found

    def _convert(self, change: Callable[[Array], Array]) -> Self:
        each: Any = dict.fromkeys(self._tensors(saved_only=False).values())
        for x in each:
            if x.is_parameter:
                x.replace(change(x.data))
            else:
                x.data, x.node = change(x.data), None
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the weights and buffers."""
        return {name: x.numpy().copy() for name, x in self._tensors().items()}

    def load_state_dict(
        self, state: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Mismatch:
        """Load all the weights, or none. A tied one needs only one of its names.

        `assign` takes over the arrays, where it can, in place of copying them.
        """
        own = self._tensors()
        loaded: dict[Tensor, np.ndarray] = {}
        for name in (name for name in state if name in own):
            x, array = own[name], backend.from_anywhere(raw(state[name]))
            if array.shape != x.shape:
                raise InputError(f"{name} must have shape {x.shape}, not {array.shape}")
            array = backend.real_numbers(array).astype(x.dtype, order="C", copy=not assign)
            first = loaded.setdefault(x, array)
            if first is not array and not np.array_equal(first, array, equal_nan=True):
                raise InputError(f"{name} is tied to another weight, but their values differ")
        missing = [name for name, x in own.items() if x not in loaded]
        unexpected = [name for name in state if name not in own]
        if strict and unexpected:
            raise InputError(f"the state dict has unexpected keys: {', '.join(unexpected)}")
        if strict and missing:
            raise InputError(f"the state dict lacks keys: {', '.join(missing)}")
        for x, array in loaded.items():
            # A new array: an older graph that is not refused still has the values it saw.
            x.data = backend.on_device_of(x, array)
            x.mark_written()
        return Mismatch(missing, unexpected)

    def extra_repr(self) -> str:
        """What `repr` shows of this module itself: its plain settings, and its weights' shapes."""
        shown = {
            name: x.shape if isinstance(x, Tensor) else x
            for name, x in vars(self).items()
            if isinstance(x, int | float | str | Tensor) and name != "training"
        }
        return ", ".join(f"{name}={value!r}" for name, value in shown.items())

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        children: dict[str, str] = {}
        for name, member in self.members():
            if isinstance(member, Extras) and not name.startswith(tuple(f"{x}." for x in children)):
                children[name] = f"({name}): {member!r}"
        if not children:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = "\n".join(filter(None, [self.extra_repr(), *children.values()]))
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')}\n)"
