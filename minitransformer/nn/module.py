"""Parameters, and the Module that finds them among its attributes."""

import contextlib
import reprlib
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, Protocol, Self, TypeVar

import numpy as np

from ..autograd.tensor import Tensor, no_grad, raw, tensor
from ..support import backend
from ..support.backend import Array
from ..support.errors import InputError
from ..support.modes import temporarily
from ..support.package import PACKAGE, is_ours
from .hooks import Handle, Hook
from .module_checks import check_assignment, keywords_for

In = ParamSpec("In")
Out = TypeVar("Out", covariant=True)

# Weights that are about to be replaced are not drawn, and zeros take no memory until written.
about_to_load = ContextVar("about_to_load", default=False)
# The modules whose `train` is running, since a child may refer to its parent.
being_switched: ContextVar[tuple[int, ...]] = ContextVar("being_switched", default=())


class Parameter(Tensor):
    """A Tensor that a Module trains and saves."""

    is_parameter = True
    name = ""  # for messages: the longest name by which a module has listed it

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(tensor(raw(data), device=backend.device_of(data)).data, requires_grad)

    def replace(self, data: Array) -> None:
        """Hold another array, perhaps of another dtype or device, and start a new history."""
        self.mark_written()
        trained, self.data, self.node = self.requires_grad, data, None
        self.requires_grad = trained


class Callee(Protocol[In, Out]):
    """Tells a type checker that a module's call has the signature of its `forward`."""

    forward_pre_hooks: tuple[Handle, ...]
    forward_hooks: tuple[Handle, ...]

    def forward(self, *args: In.args, **kwargs: In.kwargs) -> Out: ...


class Module:
    """A function with parameters. Subclasses set attributes and define `forward`."""

    training = True
    forward_pre_hooks: tuple[Handle, ...] = ()
    forward_hooks: tuple[Handle, ...] = ()
    buffer_names: Mapping[str, bool] = {}  # and whether each is saved

    def __call__(self: Callee[In, Out], *args: In.args, **kwargs: In.kwargs) -> Out:
        for hook in self.forward_pre_hooks:
            args, kwargs = hook.before(self, args, kwargs)
        out = self.forward(*args, **keywords_for(self.forward, kwargs))
        for hook in self.forward_hooks:
            out = hook.after(self, args, kwargs, out)
        return out

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def reset_parameters(self) -> None:
        """Draw new initial values for this module's own parameters, if they are random."""

    def members(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Every Parameter and Module below this one, under PyTorch's dotted names."""
        return walk(prefix, self, above=())

    def named_modules(self) -> list[tuple[str, "Module"]]:
        return [("", self), *first_names(self.members(), Module)]

    def modules(self) -> list["Module"]:
        return [module for _, module in self.named_modules()]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once. A tied one goes by its first name."""
        named = first_names(self.members(), Parameter)
        for name, parameter in named:
            parameter.name = max(parameter.name, name, key=len)
        return named

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Train every parameter or, with False, freeze them all."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def train(self, mode: bool = True) -> Self:
        """Each child's own `train` is called, since it may do more, or stay as it is."""
        self.training = mode
        with temporarily(being_switched, (*being_switched.get(), id(self))):
            for _, child in walk("", self, being_switched.get(), deep=False):
                if isinstance(child, Module):
                    child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def to(self, device: str) -> Self:
        return self._convert(lambda x: backend.to_device(x, device))

    def astype(self, dtype: Any) -> Self:
        if not backend.is_float(np.dtype(dtype)):
            raise InputError(f"parameters must be floats, not {np.dtype(dtype)}")
        return self._convert(lambda x: x.astype(dtype) if backend.is_float(x.dtype) else x)

    # A first reading can stop here. The rest is hooks, buffers, saving and printing.

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(name, vars(self).get(name), value)
        if name in self.buffer_names and value is not None and not isinstance(value, Tensor):
            value = tensor(value, device=backend.device_of(value))
        object.__setattr__(self, name, value)

    def children(self) -> list["Module"]:
        """The modules directly below this one, also those in a list or a dict."""
        return [child for _, child in first_names(walk("", self, (), deep=False), Module)]

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Call `fn` once on each module, and on children before their parent."""
        seen = {id(self)}

        def visit(module: Module) -> None:
            for child in Module.children(module):
                if id(child) not in seen:
                    seen.add(id(child))
                    visit(child)
            fn(module)

        visit(self)
        return self

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Run `hook(module, inputs)` before each call. It may return new inputs."""
        return Handle(self, "forward_pre_hooks", hook, with_kwargs, prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Run `hook(module, inputs, output)` after each call. It may return a new output."""
        return Handle(self, "forward_hooks", hook, with_kwargs, prepend)

    def register_buffer(self, name: str, value: Any, persistent: bool = True) -> None:
        """A Tensor that moves with the module and, if persistent, is saved, but is not trained."""
        if not name or "." in name or (hasattr(self, name) and name not in self.buffer_names):
            raise InputError(f"a buffer needs a new name with no dot in it, not {name!r}")
        self.buffer_names = {**self.buffer_names, name: persistent}
        setattr(self, name, value)

    # The helpers' names start with an underscore, so that no subclass's attribute hides one.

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
    ) -> "Mismatch":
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
            if isinstance(member, Module) and not name.startswith(tuple(f"{x}." for x in children)):
                children[name] = f"({name}): {member!r}"
        if not children:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = "\n".join(filter(None, [self.extra_repr(), *children.values()]))
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')}\n)"


class Mismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def initialise(module: Module) -> None:
    if not about_to_load.get():
        module.reset_parameters()


def walk(
    prefix: str, holder: Any, above: tuple[int, ...], deep: bool = True
) -> Iterator[tuple[str, Any]]:
    """`above` is the way here, so that modules that refer to each other lead nowhere twice."""
    items = vars(holder) if isinstance(holder, Module) else holder
    above = (*above, id(holder))
    for key, item in items.items() if isinstance(items, dict) else enumerate(items):
        if id(item) in above:
            continue
        if isinstance(item, Parameter | Module):
            yield f"{prefix}{key}", item
        if isinstance(item, list | tuple | dict) or (deep and isinstance(item, Module)):
            yield from walk(f"{prefix}{key}.", item, above, deep)


def first_names(members: Iterator[tuple[str, Any]], kind: type) -> list[tuple[str, Any]]:
    found: dict[int, tuple[str, Any]] = {}
    for name, member in members:
        if isinstance(member, kind):
            found.setdefault(id(member), (name, member))
    return list(found.values())


@contextlib.contextmanager
def evaluating(modules: list[Module]) -> Iterator[None]:
    """No dropout and no graph for a while. Each module then gets its own mode back.

    `modules` has each parent before its children, whose modes its `train` sets too.
    """
    modes = [module.training for module in modules]
    try:
        for module in modules:
            if module.training:
                module.train(False)
        with no_grad():
            yield
    finally:
        for module, mode in zip(modules, modes, strict=True):
            if module.training != mode:
                module.train(mode)


def is_built_in(*modules: Any) -> bool:
    """Whether each is exactly one of our classes, and has no hook or function of the program's.

    Only such a module may be given a shortcut that it has not asked for.
    """
    return all(
        type(x).__module__.startswith((f"{PACKAGE}.nn.", f"{PACKAGE}.models."))
        and is_ours(x.forward)
        and not (x.forward_hooks or x.forward_pre_hooks)
        and all(isinstance(each, Module) for each in filter(callable, vars(x).values()))
        for x in modules
    )
