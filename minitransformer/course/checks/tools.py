"""What the checks share: the table that they fill, calling the student's code, and comparing."""

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

# A check is given the student's package and, in a project, the project's module after it.
Check = Callable[..., Any]
CHECKS: dict[int | str, list[tuple[str, Check]]] = {}  # each with the function that it is about


class Wrong(Exception):
    pass


class Now:
    """Where the checks are, for the runner's report."""

    function = ""
    call = ""  # the latest call of the student's code
    formulas = True  # whether a hint may give a derivation away
    notes: tuple[str, ...] = ()
    forget_prints: Callable[[], None] = staticmethod(lambda: None)


def checks(part: int | str, function: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        CHECKS.setdefault(part, []).append((function, check))
        return check

    return register


def note(text: str) -> None:
    """Advice that does not fail the stage."""
    Now.notes = tuple({x[:40]: x for x in (*Now.notes, text)}.values())  # one of each kind


def formula(hint: str) -> str:
    return hint if Now.formulas else "work this input through on paper, and compare"


def part_of(package: Any, name: str) -> Any:
    """A class or a variable that is in another file in the course folders of earlier releases."""
    modules = [x for path, x in sys.modules.items() if path.startswith(f"{package.__name__}.")]
    return next(vars(module)[name] for module in modules if name in vars(module))


def normal(*shapes: tuple[int, ...], seed: int = 0) -> list[np.ndarray]:
    """Short numbers, away from 0, which are the same every time."""
    rng = np.random.default_rng(seed + len(shapes))
    return [np.asarray(rng.uniform(0.2, 2, x).round(2) * rng.choice([-1, 1], x)) for x in shapes]


def with_zeros(*arrays: np.ndarray) -> list[np.ndarray]:
    """Every third element becomes 0, at other places in each array."""
    places = [np.arange(x.size).reshape(x.shape) for x in arrays]
    return [np.where(places[i] % 3 == i % 3, 0.0, x) for i, x in enumerate(arrays)]


def shown(value: Any) -> str:
    value = value.numpy() if hasattr(value, "numpy") else value
    if not isinstance(value, np.ndarray):
        text = repr(value.item() if isinstance(value, np.generic) else value)
        return text if len(text) < 200 else f"{text[:200]}..."
    if value.size > 24:
        return f"an array of shape {value.shape}"
    text = np.array2string(value, separator=", ", formatter={"float_kind": "{:.8g}".format})
    return " ".join(text.split())


def listed(*inputs: Any, **options: Any) -> str:
    return ", ".join([*map(shown, inputs), *(f"{name}={shown(x)}" for name, x in options.items())])


def trying(what: str, *inputs: Any) -> str:
    """Name the call that comes next. If it fails, only what it printed is shown."""
    Now.forget_prints()
    return going_on(what, *inputs)


def going_on(what: str, *inputs: Any) -> str:
    """Name a pullback's call. What its rule printed is still of use."""
    shapes = " and ".join(str(x.shape) for x in inputs if hasattr(x, "shape"))
    Now.call = what + (f"\nThe arrays have the shapes {shapes}" if shapes else "")
    return what


def expect(
    what: str, yours: Any, expected: Any, hint: str, tolerance: float = 1e-7, small: bool = False
) -> None:
    """Numbers must be close, and anything else equal. With `small`, tiny ones count in full."""
    yours, where = yours.numpy() if hasattr(yours, "numpy") else yours, ""
    if not isinstance(expected, np.ndarray | float):
        if is_same(yours, expected):
            return
    elif not isinstance(yours, np.ndarray | np.generic | int | float | list):
        hint = f"it should be numbers, and its type is {type(yours).__name__}"
    elif np.shape(yours) != np.shape(expected):
        hint = f"the shape should be {np.shape(expected)}, and is {np.shape(yours)}; {hint}"
    else:
        largest = np.abs(expected).max(initial=1, where=np.isfinite(expected))
        floor = 0 if small else tolerance * largest / 10
        close = np.isclose(np.asarray(yours, float), expected, tolerance, floor)
        if close.all():
            return
        if close.size > 24:
            at = tuple(np.argwhere(~close)[0].tolist())
            where, yours, expected = f", at {at}", np.array(yours)[at], np.array(expected)[at]
    both = f"  expected: {shown(expected)}\n  yours:    {shown(yours)}"
    raise Wrong(f"For {what}{where}:\n{both}\nHint: {hint}.")


def is_same(a: Any, b: Any) -> bool:
    if a is b:  # which a NaN needs
        return True
    if isinstance(a, dict) and isinstance(b, dict):
        return is_same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    return np.array_equal(a, b) if hasattr(a, "shape") or hasattr(b, "shape") else a == b


def expect_true(holds: Any, problem: str) -> None:
    if not holds:
        raise Wrong(f"For {Now.call.splitlines()[0]}:\n  {problem}.")


def call(f: Any, *inputs: Any, named: str = "") -> Any:
    """Call a function that must return something, and must leave its arguments alone."""
    trying(named or f"{f.__name__}({listed(*inputs)})", *inputs)
    given = copy.deepcopy(inputs)
    result = f(*given)
    expect_true(result is not None, "it returned None, so a `return` is probably missing")
    for i, (before, after) in enumerate(zip(inputs, given, strict=True), 1):
        expect_true(is_same(after, before), f"it changed argument {i}, which its caller still uses")
    return result


def expect_call(f: Any, inputs: list[Any], expected: Any, hint: str, **how: Any) -> Any:
    result = call(f, *inputs)
    expect(Now.call.splitlines()[0], result, expected, hint, **how)
    return result
