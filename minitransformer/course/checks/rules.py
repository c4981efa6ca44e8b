"""Checking a rule against a plain function of ours, which has no pullback to give away."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import tools
from .tools import expect, expect_true, formula, going_on, listed, normal, note, shown, trying

RANKS = "this input has another number of axes than the first ones, as the model's will"
ZEROS = "this input has zeros, so nothing can be recovered by dividing, or by comparing with 0"
AGAIN = "a pullback may run again, after other calls, so it must change nothing that it saved"
LAYOUT = "the same numbers passed in NumPy's usual layout, but these arrays are in Fortran order"
SINGLE = "the same numbers passed in float64, but float32 overflows sooner and rounds more"


@dataclass
class Rule:
    """The student's `rule` must give the values of `reference`, and their gradients."""

    mt: Any
    rule: Any
    reference: Callable[..., Any]  # it must take complex numbers: see `jacobian`
    value: str  # the hint for a wrong value
    slope: str  # and for a wrong gradient

    def check(self, inputs: list[Any], hint: str = "", **options: Any) -> None:
        """`hint` says what is special about these inputs."""
        expected = self.in_float64(inputs, hint, **options)
        self.compare(converted(inputs, order="F"), options, expected, LAYOUT)
        value = self.compare(converted(inputs, np.float32), options, expected, SINGLE, 1e-3)
        if np.ndim(value) and value.dtype != np.float32:
            note(
                f"{self.rule.__name__} turns float32 into float64, which slows the whole model. "
                "A NumPy scalar such as np.sqrt(d) does that, and math.sqrt(d) does not."
            )
        self.try_on_tensors(inputs, options)

    def try_on_tensors(self, inputs: list[Any], options: dict[str, Any]) -> None:
        tensors = [x if x is None else self.mt.tensor(x, requires_grad=True) for x in inputs]
        with contextlib.suppress(Exception):  # it may call an op of a later stage
            try:
                value, pullback = self.rule(*tensors, **options)
                pullback(self.mt.tensor(np.ones(value.shape), requires_grad=True))
            except (TypeError, AttributeError) as error:
                cause = "will fail in chapters 5 and 11, which give it Tensors"
                note(f"{self.rule.__name__} {cause} ({error.__cause__ or error}).")

    def in_float64(self, inputs: list[Any], hint: str, small: bool = False, **options: Any) -> Any:
        value = np.asarray(self.reference(*inputs, **options))
        first, second = normal(value.shape, value.shape, seed=99)
        upstreams = [first, *tools.with_zeros(100 * second)]
        slopes = [self.jacobian(inputs, i, options) for i in range(len(inputs))]
        wanted = [(u, [x if x is None else x @ u.ravel() for x in slopes]) for u in upstreams]
        self.compare(converted(inputs), options, (value, wanted), hint, small=small)
        return value, wanted

    def jacobian(self, inputs: list[Any], i: int, options: dict[str, Any]) -> Any:
        """f(x + ih) = f(x) + ih·f′(x) for a tiny h. Nothing is subtracted, so nothing is lost."""
        if inputs[i] is None:
            return None
        rows = []
        for element in np.ndindex(inputs[i].shape):
            moved, h = converted(inputs, complex), 1e-30 * min(abs(inputs[i][element]) or 1, 1)
            moved[i][element] += h * 1j
            rows.append(np.ravel(self.reference(*moved, **options)).imag / h)
        return np.reshape(rows, (*inputs[i].shape, -1))

    def compare(
        self,
        inputs: list[Any],
        options: dict[str, Any],
        expected: Any,
        hint: str,
        tolerance: float = 1e-7,
        small: bool = False,
    ) -> Any:
        given, (right, wanted) = converted(inputs), expected
        call = trying(f"{self.rule.__name__}({listed(*inputs, **options)})", *inputs)
        result = self.rule(*given, **options)
        is_pair = isinstance(result, tuple | list) and len(result) == 2 and callable(result[1])
        expect_true(is_pair, f"it must `return value, pullback`, and returned {shown(result)}")
        value, pullback = result
        expect(call, value, right, hint or self.value, tolerance, small)
        expect_true(hasattr(value, "dtype"), "the value must be NumPy's, not a Python number")

        hint = hint or formula(self.slope)
        for upstream, grads in wanted:
            (upstream,) = converted([upstream], inputs[0].dtype, "F" if hint == LAYOUT else "C")
            back = going_on(f"{call}, with grad = {shown(upstream)}", *inputs, upstream)
            shares = pullback(handed := upstream.copy("K"))
            expect_tuple(shares, len(inputs))
            for before, after in zip([*inputs, upstream], [*given, handed], strict=True):
                advice = "write to no input, nor to `grad`, since other nodes hold the same arrays"
                expect(f"an argument after {back}", after, before, advice)
            expect(f"the value after {back}", value, right, AGAIN, tolerance, small)
            for i, grad in enumerate(grads):
                if grad is not None:
                    share = summed_to(shares[i], grad.shape)
                    expect(f"gradient {i + 1} of {back}", share, grad, hint, tolerance, small)
            # A model calls a rule many times before the first pullback runs.
            self.rule(*[None if x is None else abs(x) + 1 for x in inputs], **options)
            hint = f"it passed once, and this `grad` is larger and has zeros; {AGAIN}"
        return value


def converted(inputs: list[Any], dtype: Any = None, order: Any = "K") -> list[Any]:
    return [None if x is None else np.array(x, dtype, order=order) for x in inputs]


def expect_tuple(shares: Any, count: int) -> None:
    fits = isinstance(shares, tuple | list) and len(shares) == count
    advice = "; a tuple of one is written `(dx,)`" if count == 1 else ", one for each input"
    expect_true(fits, f"the pullback must return a tuple of {count} gradient(s){advice}")


def summed_to(grad: Any, shape: tuple[int, ...]) -> Any:
    """A pullback may leave broadcasting to the graph."""
    is_floats = hasattr(grad, "dtype") and grad.dtype.kind == "f"
    expect_true(is_floats, f"a gradient must be an array of floats, not {shown(grad)}")
    if grad.ndim < len(shape):
        return grad
    grad = grad.sum(axis=tuple(range(grad.ndim - len(shape))))
    return grad.sum(axis=tuple(i for i, n in enumerate(shape) if n == 1), keepdims=True)
