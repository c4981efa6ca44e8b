"""A simple check of a gradient against finite differences.

The library's `mt.gradcheck` starts with this same test, and asks for a second opinion where the
test is not decisive.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .tensor import Tensor, no_grad
from .trials import GradcheckError, Passed, Trial, run_trials

EPS, RTOL, ATOL = 1e-6, 1e-5, 1e-8


def gradcheck(
    f: Callable[..., Any],
    inputs: Sequence[Any],
    order: int = 1,
    *,
    eps: float = EPS,
    rtol: float = RTOL,
    atol: float = ATOL,
) -> Passed:
    """Compare the gradient of `f(*inputs)` with central differences, in float64."""
    return run_trials(f, inputs, order, lambda trial: compare(trial, eps, rtol, atol))


def compare(trial: Trial, eps: float, rtol: float, atol: float) -> Passed:
    if trial.out.dtype != np.float64:
        raise TypeError(f"at one step, gradcheck needs f to keep float64, not {trial.out.dtype}")
    upstream, errors = upstream_for(trial.value.shape), []
    # A difference of large values carries more rounding.
    noise = atol + 1e-15 * float(np.linalg.norm(trial.value * upstream)) / eps
    for x, analytic in trial.gradients(upstream).items():
        for element in np.ndindex(x.shape):
            numeric = float((slope(trial.f, x, element, eps) * upstream).sum())
            errors.append(abs(analytic[element] - numeric))
            if not agree(float(analytic[element]), numeric, rtol, noise):
                raise GradcheckError(
                    f"{trial.inputs[x]}, element {element}: backward gives "
                    f"{analytic[element]:.9g}, but finite differences give {numeric:.9g}"
                )
    return trial.passed(float(max(errors)))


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


def upstream_for(shape: tuple[int, ...]) -> np.ndarray:
    """The gradient to send back: random numbers, which are the same at every call.

    Not ones: a softmax sums to 1, so with ones even a pullback of zeros would pass.
    """
    return np.random.default_rng(2017).standard_normal(shape)


def agree(analytic: float, numeric: float, rtol: float, atol: float) -> bool:
    """Whether both are finite, and differ by at most atol + rtol·|numeric|."""
    error = abs(float(analytic) - numeric)
    return bool(np.isfinite(error) and error <= atol + rtol * abs(numeric))
