"""What the checks share: comparing, finite differences, and the table that they fill."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

Check = Callable[[Any], Any]  # it is given the student's package
Hints = tuple[str, str]  # for a rule's value, and for its gradients
CHECKS: dict[int, list[tuple[str, Check]]] = defaultdict(list)  # by stage, with what each is about


class Wrong(Exception):
    pass


def checks(stage: int, function: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        CHECKS[stage].append((function, check))
        return check

    return register


def part_of(package: Any, earlier: str, today: str) -> Any:
    """A module that has another name in the course folders of earlier releases."""
    return getattr(package, earlier, None) or getattr(package, today)


def normal(*shapes: tuple[int, ...], seed: int = 0) -> list[np.ndarray]:
    """Short numbers, away from 0, which are the same every time."""
    rng = np.random.default_rng(seed + len(shapes))
    return [np.asarray(rng.uniform(0.2, 2, x).round(2) * rng.choice([-1, 1], x)) for x in shapes]


def shown(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value.item() if isinstance(value, np.generic) else value)[:300]
    text = np.array2string(value, precision=5, separator=", ", threshold=40, suppress_small=True)
    return " ".join(text.split())


def listed(*inputs: Any, **options: Any) -> str:
    return ", ".join([*map(shown, inputs), *(f"{name}={shown(x)}" for name, x in options.items())])


def expect(what: str, yours: Any, expected: Any, hint: str, tolerance: float = 1e-6) -> None:
    """Numbers are compared within the tolerance, and anything else must be equal."""
    yours = yours.numpy() if hasattr(yours, "numpy") else yours
    if isinstance(expected, np.ndarray | float):
        if isinstance(yours, np.ndarray | np.generic | int | float | list):
            if np.shape(yours) != np.shape(expected):
                hint = f"the shape should be {np.shape(expected)}, and is {np.shape(yours)}; {hint}"
            elif np.allclose(np.asarray(yours, float), expected, tolerance, tolerance / 100):
                return
    elif np.array_equal(yours == expected, True):
        return
    both = f"  expected: {shown(expected)}\n  yours:    {shown(yours)}"
    raise Wrong(f"For {what}:\n{both}\nHint: {hint}.")


def expect_call(f: Any, inputs: list[Any], expected: Any, hint: str) -> None:
    expect(f"{f.__name__}({listed(*inputs)})", f(*inputs), expected, hint)


def summed_to(grad: Any, shape: tuple[int, ...]) -> Any:
    """A pullback may leave broadcasting to the graph."""
    if not isinstance(grad, np.ndarray) or grad.ndim < len(shape):
        return grad
    grad = grad.sum(axis=tuple(range(grad.ndim - len(shape))))
    return grad.sum(axis=tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)


def expect_rule(rule: Any, inputs: list[Any], value: Any, hints: Hints, **options: Any) -> None:
    """The rule must give this value, and a pullback that fits its finite differences."""
    call, given = f"{rule.__name__}({listed(*inputs, **options)})", copies(inputs)
    result = rule(*given, **options)
    is_pair = isinstance(result, tuple) and len(result) == 2 and callable(result[1])
    expect(f"whether {call} is a value and a function", is_pair, True, "return `value, pullback`")
    expect(call, result[0], np.asarray(value), hints[0])

    (upstream,) = normal(np.shape(value), seed=99)
    grads, call = result[1](handed := upstream.copy()), f"{call}, with grad = {shown(upstream)}"
    count = len(grads) if isinstance(grads, tuple | list) else "no tuple"
    hint = "return a tuple with one for each input; a tuple of one is written `(dx,)`"
    expect(f"the number of gradients of {call}", count, len(inputs), hint)
    for before, after in zip([*inputs, upstream], [*given, handed], strict=True):
        expect(f"an argument after {call}", after, before, "write to no input, nor to `grad`")
    for i, x in enumerate(inputs):
        if x is not None:
            expected = slopes(lambda *xs: (rule(*xs, **options)[0] * upstream).sum(), inputs, i)
            yours = summed_to(grads[i], x.shape)
            expect(f"gradient {i + 1} of {call}", yours, expected, hints[1], 1e-5)


def copies(inputs: list[Any]) -> list[Any]:
    return [None if x is None else x.copy() for x in inputs]


def slopes(f: Callable[..., Any], inputs: list[Any], i: int) -> np.ndarray:
    found = np.zeros(inputs[i].shape)
    for element in np.ndindex(found.shape):
        for step in (1e-5, -1e-5):
            moved = copies(inputs)
            moved[i][element] += step
            found[element] += f(*moved) / (2 * step)
    return found
