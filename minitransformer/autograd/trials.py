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
NO_FLOATS, LEFT_OUT = "it holds no floats", "argnums leaves it out"


class GradcheckError(AssertionError):
    """A gradient is wrong. If it is `undecided`, finite differences cannot tell."""

    def __init__(self, facts: str, cause: str = "", undecided: bool = False) -> None:
        super().__init__(facts)
        self.facts, self.cause, self.undecided = facts, cause, undecided
        self.place = ""  # of the op at fault, in words
        self.rule: Any = None  # and that op's rule
        self.others = ""  # the other inputs that fail, in words

    def __str__(self) -> str:
        lines = self.place, self.cause, self.others
        more = [f"{line}." for line in lines if line and line != self.facts]
        return "\n".join([self.facts, *more])


@dataclass(frozen=True)
class Passed:
    """A true value that says what was checked, and the largest difference."""

    elements: int
    max_error: float
    evaluations: int = 0
    arrays: tuple[str, ...] = ()  # a line for each

    def __repr__(self) -> str:
        work = f"{self.elements:,} element(s) passed, in {self.evaluations:,} evaluations"
        return "\n".join([f"{work}; the largest difference is {self.max_error:.1g}", *self.arrays])


class Trial:
    """`f` takes no arguments, and reads the `inputs`, each of which has its name."""

    residue = 0.0  # the size of anything that is subtracted from a gradient, for its rounding

    def __init__(self, f: Callable[[], Tensor], inputs: dict[Tensor, str]) -> None:
        self.function, self.inputs, self.evaluations = f, inputs, 0
        self.skipped: dict[str, str] = {}  # why, for each input that is not checked
        self.hints: dict[Any, str] = {}  # the likely cause, if this input fails
        self.before = {x: x.numpy().copy() for x in inputs}
        self.out = self.f()
        if not isinstance(self.out, Tensor) or not backend.is_float(self.out.dtype):
            raise TypeError(
                "gradcheck needs f to return a Tensor of floats; "
                "for a function on plain arrays, give its gradient as backward="
            )
        self.value = self.out.numpy().astype(float)

    def f(self) -> Tensor:
        self.evaluations += 1
        return self.function()

    def gradients(self, upstream: np.ndarray, anew: bool = False) -> dict[Tensor, np.ndarray]:
        """For each input, the gradient of Σ upstream·f. If one has moved, f must run `anew`."""
        out = self.f() if anew else self.out
        root, seed = out.node, backend.on_device_of(out, upstream.copy())
        found: Any = graph.backward(root, seed, keep_graph=True) if root else {}
        return {x: backend.to_numpy(found.get(x.node, np.zeros(x.shape))) for x in self.inputs}

    def finds_that_backward_adds(self, upstream: np.ndarray) -> bool:
        """Ours never adds to the gradients of an earlier call."""
        return False

    def passed(self, max_error: float, how: str = "element by element") -> Passed:
        lines = [f"{name}, of shape {x.shape}: checked {how}" for x, name in self.inputs.items()]
        lines += [f"{name}: not checked, as {why}" for name, why in self.skipped.items()]
        return Passed(sum(x.size for x in self.inputs), max_error, self.evaluations, tuple(lines))


Judge = Callable[[Trial], Passed]


def run_trials(
    f: Callable[..., Any], inputs: Sequence[Any], order: int, judge: Judge, argnums: Any = None
) -> Passed:
    if not isinstance(inputs, list | tuple):
        raise TypeError("gradcheck needs a sequence of Tensors, as in gradcheck(f, [x])")
    if order not in (1, 2):
        raise ValueError(f"gradcheck's order must be 1 or 2, not {order}")
    arguments = branch_map(lambda x: x if isinstance(x, Tensor) else as_input(x), tuple(inputs))
    module = getattr(f, "__self__", f)
    names, checked, skipped = to_check(arguments, module, argnums)

    def evaluate() -> Tensor:
        with streams.using(0):  # dropout must draw the same mask every time
            out = f(*arguments)
        return concatenate([y.reshape(-1) for y in leaves_of(out)]) if is_branch(out) else out

    with restoring(module), in_float64([*names], checked), temporarily(paused, -1):
        trial = Trial(evaluate, {x: names[x] for x in checked})
        trial.skipped = skipped
        first = judge(trial)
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
    elements, evaluations = first.elements + second.elements, first.evaluations + second.evaluations
    return Passed(elements, max(first.max_error, second.max_error), evaluations, first.arrays)


def to_check(
    arguments: tuple[Any, ...], module: Any, argnums: Any
) -> tuple[dict[Tensor, str], list[Tensor], dict[str, str]]:
    """The name of each Tensor that f reads, those that are checked, and why each other is not."""
    weights = module._tensors(saved_only=False) if hasattr(module, "named_parameters") else {}
    names = {x: name for name, x in reversed([*weights.items(), *named_leaves(arguments)])}
    given = [x for x in chosen_by(argnums, arguments) if backend.is_float(x.dtype)]
    checked = [x for x in given if x.requires_grad or argnums is not None] or given
    checked = [*dict.fromkeys(checked + [x for x in weights.values() if x.requires_grad])]
    if not any(x.size for x in checked):
        raise ValueError("gradcheck has nothing to check: no input holds a float")
    skipped = {}
    for x in (x for x in reversed(names) if x not in set(checked)):
        is_left_out = argnums is not None and x not in set(weights.values())
        why = LEFT_OUT if is_left_out else "it does not require a gradient"
        skipped[names[x]] = why if backend.is_float(x.dtype) else NO_FLOATS
    return names, checked, skipped


def chosen_by(argnums: Any, arguments: tuple[Any, ...]) -> list[Any]:
    """The leaves of the arguments that `argnums` numbers, or with None, of them all."""
    every = range(len(arguments))
    numbers = every if argnums is None else [argnums] if isinstance(argnums, int) else argnums
    if not all(isinstance(i, int) and -len(every) <= i < len(every) for i in numbers):
        raise ValueError(f"argnums must be among 0 to {len(every) - 1}, and it is {argnums}")
    return [x for i in numbers for x in leaves_of(arguments[i])]


def named_leaves(arguments: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """With names such as input 1['W']."""

    def under(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
        if is_branch(tree):
            for key in tree if isinstance(tree, dict) else range(len(tree)):
                yield from under(f"{name}[{key!r}]", tree[key])
        elif tree is not None:
            yield name, tree

    for i, argument in enumerate(arguments):
        yield from under(f"input {i}", argument)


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
