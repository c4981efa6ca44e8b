"""Setting up a gradient check: a function of no arguments, and its inputs, lent in float64."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support import backend, streams
from ..support.modes import paused, temporarily
from . import graph
from .functions import concatenate
from .tensor import Tensor, tensor
from .transforms import vjp
from .trees import branch_map, is_branch, leaves_of

ANOTHER_ENGINE = (
    "the gradient that PyTorch or JAX has for f would never run here; "
    "give two functions on NumPy arrays, as in gradcheck(forward, inputs, backward=backward)"
)


class GradcheckError(AssertionError):
    """A gradient is wrong. If it is `undecided`, finite differences cannot tell."""

    def __init__(self, facts: str, cause: str = "", undecided: bool = False) -> None:
        super().__init__(facts)
        self.facts, self.cause, self.undecided = facts, cause, undecided
        self.place = ""  # of the op at fault, in words
        self.rule: Any = None  # and that op's rule

    def __str__(self) -> str:
        more = [f"{line}." for line in (self.place, self.cause) if line and line != self.facts]
        return "\n".join([self.facts, *more])


@dataclass(frozen=True)
class Passed:
    """A true value that says how many elements were checked, and the largest difference."""

    elements: int
    max_error: float


class Trial:
    """`f` takes no arguments, and reads the `inputs`, each of which has its name."""

    def __init__(self, f: Callable[[], Tensor], inputs: dict[Tensor, str]) -> None:
        self.f, self.inputs = f, inputs
        self.before = {x: x.numpy().copy() for x in inputs}
        self.out = f()
        if not isinstance(self.out, Tensor) or self.out.dtype != np.float64:
            raise TypeError(
                "gradcheck needs f to return a Tensor, in float64 as its inputs are; "
                "for a function on plain arrays, give its gradient as backward="
            )
        self.value = self.out.numpy().copy()

    def gradients(self, upstream: np.ndarray) -> dict[Tensor, np.ndarray]:
        """For each input, the gradient of Σ upstream·f."""
        root, seed = self.out.node, backend.on_device_of(self.out, upstream.copy())
        found: Any = graph.backward(root, seed, keep_graph=True) if root else {}
        return {x: backend.to_numpy(found.get(x.node, np.zeros(x.shape))) for x in self.inputs}


Judge = Callable[[Trial], Passed]


def run_trials(f: Callable[..., Any], inputs: Sequence[Any], order: int, judge: Judge) -> Passed:
    if not isinstance(inputs, list | tuple):
        raise TypeError("gradcheck needs a sequence of Tensors, as in gradcheck(f, [x])")
    if order not in (1, 2):
        raise ValueError(f"gradcheck's order must be 1 or 2, not {order}")
    arguments = branch_map(lambda x: x if isinstance(x, Tensor) else as_input(x), tuple(inputs))
    module = getattr(f, "__self__", f)
    names, checked = to_check(leaves_of(arguments), module)

    def evaluate() -> Tensor:
        with streams.using(0):  # dropout must draw the same mask every time
            out = f(*arguments)
        return concatenate([y.reshape(-1) for y in leaves_of(out)]) if is_branch(out) else out

    with restoring(module), in_float64([*names], checked), temporarily(paused, -1):
        first = judge(trial := Trial(evaluate, {x: names[x] for x in checked}))
        if order == 1:
            return first
        # Last among the inputs, since a pullback's gradient has a part for it too.
        upstream = np.random.default_rng(0).standard_normal(trial.value.shape)
        v = tensor(upstream, requires_grad=True, device=trial.out.device)
        every = [*dict.fromkeys(leaves_of(arguments) + checked), v]
        try:
            second = run_trials(pullback_of(evaluate, checked, v), every, 1, judge)
        except GradcheckError as error:
            error.facts = f"in second order, {error.facts}"
            raise
    return Passed(first.elements + second.elements, max(first.max_error, second.max_error))


def to_check(inputs: list[Tensor], module: Any) -> tuple[dict[Tensor, str], list[Tensor]]:
    """The name of each Tensor that f reads, and those whose gradients are checked."""
    weights = module._tensors(saved_only=False) if hasattr(module, "named_parameters") else {}
    names = {x: f"input {i}" for i, x in reversed([*enumerate(inputs)])}
    names |= {x: name for name, x in reversed(weights.items())}
    given = [x for x in dict.fromkeys(inputs) if backend.is_float(x.dtype)]
    checked = [x for x in given if x.requires_grad] or given
    checked = [*dict.fromkeys(checked + [x for x in weights.values() if x.requires_grad])]
    if not any(x.size for x in checked):
        raise ValueError("gradcheck has nothing to check: no input holds a float")
    return names, checked


def as_input(x: Any) -> Tensor:
    if type(x).__module__.startswith(("torch", "jax")):
        raise TypeError(ANOTHER_ENGINE)
    return tensor(x, device=backend.device_of(x))


def pullback_of(f: Callable[[], Tensor], xs: list[Tensor], v: Tensor) -> Callable[..., Any]:
    """vᵀJ as a function of xs and v. `f` may reach xs in any way, as a model does its weights."""

    def with_xs_as(*leaves: Tensor) -> Tensor:
        saved = [dict(vars(x)) for x in xs]
        try:
            for x, leaf in zip(xs, leaves, strict=True):
                vars(x).update(vars(leaf))
            return f().copy()
        finally:
            for x, state in zip(xs, saved, strict=True):
                vars(x).update(state)

    return lambda *_: vjp(with_xs_as, *(x.copy() for x in xs))[1](v)


@contextlib.contextmanager
def restoring(module: Any) -> Iterator[None]:
    """A module's `forward` may set its attributes, as one that keeps a running mean does."""
    modules = module.modules() if hasattr(module, "named_parameters") else []
    saved = [dict(vars(x)) for x in modules]
    try:
        yield
    finally:
        for x, attributes in zip(modules, saved, strict=True):
            x.__dict__ = attributes


@contextlib.contextmanager
def in_float64(tensors: list[Tensor], checked: list[Tensor]) -> Iterator[None]:
    """Give each Tensor a copy of its data for a while. Floats become float64 leaves."""
    saved = [(x, x.data, x.node) for x in tensors]
    try:
        for x in tensors:
            x.data, x.node = x.data.astype(float if backend.is_float(x.dtype) else x.dtype), None
        for x in checked:
            x.requires_grad = True
        yield
    finally:
        for x, data, node in saved:
            x.data, x.node = data, node
