"""Check a gradient against finite differences."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support import backend, streams
from ..support.modes import paused, temporarily
from . import graph
from .functions import concatenate
from .tensor import Tensor, no_grad, tensor
from .transforms import vjp
from .trees import branch_map, is_branch, leaves_of


class GradcheckError(AssertionError):
    """The engine's gradient and the finite difference disagree."""


@dataclass(frozen=True)
class Passed:
    """A true value that says how many elements were checked, and the largest difference."""

    elements: int
    max_error: float


def gradcheck(
    f: Callable[..., Any],
    inputs: Sequence[Any],
    order: int = 1,
    *,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-8,
) -> Passed:
    """Compare the gradient of `f(*inputs)` with central differences, in float64.

    It checks the inputs that require a gradient or, if none does, all that hold floats.
    They may be a model's parameters: they are lent to the check and come back unchanged.
    If `f` is a module, or a method of one, its trained parameters are checked too.
    With `order=2`, the gradient's own gradient is checked too.
    """
    if not isinstance(inputs, list | tuple):
        raise TypeError("gradcheck needs a sequence of Tensors, as in gradcheck(f, [x])")
    if order not in (1, 2):
        raise ValueError(f"gradcheck's order must be 1 or 2, not {order}")
    if not (0 < eps < np.inf and 0 <= rtol < np.inf and 0 <= atol < np.inf):
        raise ValueError("gradcheck needs a positive eps, and finite tolerances of at least 0")
    arguments = branch_map(lambda x: x if isinstance(x, Tensor) else as_input(x), tuple(inputs))
    inputs = leaves_of(arguments)
    module: Any = getattr(f, "__self__", f)
    weights = module._tensors(saved_only=False) if hasattr(module, "named_parameters") else {}
    names = {x: f"input {i}" for i, x in reversed([*enumerate(inputs)])}
    given = [x for x in dict.fromkeys(inputs) if backend.is_float(x.dtype)]
    checked = [x for x in given if x.requires_grad] or given
    checked = [*dict.fromkeys(checked + [x for x in weights.values() if x.requires_grad])]
    names |= {x: name for name, x in reversed(weights.items())}
    if not any(x.size for x in checked):
        raise ValueError("gradcheck has nothing to check: no input holds a float")

    def evaluate() -> Tensor:
        with streams.using(0):  # dropout must draw the same mask every time
            out = f(*arguments)
        if is_branch(out):
            return concatenate([y.reshape(-1) for y in leaves_of(out)])
        return out

    with restoring(module), in_float64([*names], checked), temporarily(paused, -1):
        out = evaluate()
        if not isinstance(out, Tensor) or out.dtype != np.float64:
            raise TypeError("gradcheck needs f to return a Tensor, in float64 as its inputs are")
        upstream = upstream_for(out.shape)
        found = graph.backward(out.node, backend.on_device_of(out, upstream)) if out.node else {}
        # A difference of large values carries more rounding.
        noise = atol + 1e-15 * float(np.linalg.norm(out.numpy() * upstream)) / eps

        errors = []
        for x in checked:
            analytic = backend.to_numpy(found[x.node]) if x.node in found else np.zeros(x.shape)
            for element in np.ndindex(x.shape):
                numeric = float((slope(evaluate, x, element, eps) * upstream).sum())
                errors.append(abs(analytic[element] - numeric))
                if not agree(float(analytic[element]), numeric, rtol, noise):
                    raise GradcheckError(
                        f"{names[x]}, element {element}: backward gives "
                        f"{analytic[element]:.9g}, but finite differences give {numeric:.9g}"
                    )
        passed = Passed(len(errors), float(max(errors)))
        if order == 2:
            # Last among the inputs, since a pullback's gradient has a part for it too.
            v = tensor(upstream, requires_grad=True, device=out.device)
            gradient = pullback_of(evaluate, checked, v)
            try:
                second = gradcheck(
                    gradient, [*dict.fromkeys(inputs + checked), v], eps=eps, rtol=rtol, atol=atol
                )
            except GradcheckError as error:
                raise GradcheckError(f"in second order, {error}") from None
            passed = Passed(
                passed.elements + second.elements, max(passed.max_error, second.max_error)
            )
    return passed


def upstream_for(shape: tuple[int, ...]) -> np.ndarray:
    """The gradient to send back: random numbers, which are the same at every call.

    Not ones: a softmax sums to 1, so with ones even a pullback of zeros would pass.
    """
    return np.random.default_rng(2017).standard_normal(shape)


def agree(analytic: float, numeric: float, rtol: float, atol: float) -> bool:
    """Whether both are finite, and differ by at most atol + rtol·|numeric|."""
    error = abs(float(analytic) - numeric)
    return bool(np.isfinite(error) and error <= atol + rtol * abs(numeric))


def as_input(x: Any) -> Tensor:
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


@no_grad()
def slope(f: Callable[[], Tensor], x: Tensor, element: tuple[int, ...], eps: float) -> np.ndarray:
    """(f(x + ε) − f(x − ε)) / 2ε, moving one element of `x.data`, and putting it back."""
    centre = float(x.data[element])
    x.data[element] = centre + eps
    above = f().numpy().copy()  # the value may be a view of x
    x.data[element] = centre - eps
    below = f().numpy().copy()
    x.data[element] = centre
    return (above - below) / (2 * eps)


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
