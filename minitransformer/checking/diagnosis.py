"""Why a gradient is wrong, from how all of it differs from the finite differences."""

import numpy as np

from ..autograd.tensor import Tensor
from .slopes import Place, Slopes

MOST_REFINED = 32  # elements; a larger input makes do with central differences


def likely_cause(
    slopes: Slopes, upstream: np.ndarray, analytic: dict[Tensor, np.ndarray], x: Tensor
) -> str:
    trial, claimed = slopes.trial, analytic[x]
    if not np.isfinite(claimed).all():
        kind = "a NaN" if np.isnan(claimed).any() else "an infinity"
        return f"The gradient has {kind}: look for 0/0, 0·∞, or an overflow"
    if not claimed.any():
        return "The gradient is all zeros, so it is dropped somewhere"
    if np.array_equal(trial.gradients(3 * upstream.reshape(trial.value.shape))[x], claimed):
        return "Backward ignores the incoming gradient: the chain rule multiplies by it"
    true = true_gradient(slopes, upstream, x)
    if alike(claimed, -true):
        return "The sign is flipped"
    if x.ndim > 1 and alike(claimed, true.swapaxes(-1, -2)):
        return "The gradient is transposed"
    for other, name in trial.inputs.items():
        if other is not x and alike(analytic[other], true):
            return f"The gradients of {trial.inputs[x]} and of {name} are swapped"
    ratios = claimed[true != 0] / true[true != 0]
    factor = float(ratios[abs(true[true != 0]).argmax()]) if ratios.size else 1.0
    if alike(claimed, factor * true, 0.01 * min(abs(factor - 1), 0.1)):
        return f"It is off by a constant factor: backward gives {factor:.6g} times the gradient"
    wrong = np.count_nonzero(~np.isclose(claimed, true, rtol=1e-4, atol=1e-7 * abs(true).max()))
    if 0 < wrong < 0.7 * x.size:
        where = "look at a branch, an edge or a repeated index"
        return f"Only {wrong} of its {x.size} elements differ: {where}"
    return "No sign or factor explains it, so a term may be missing, or in the wrong order"


def true_gradient(slopes: Slopes, upstream: np.ndarray, x: Tensor) -> np.ndarray:
    places = [Place(x, element) for element in np.ndindex(x.shape)]
    if x.size <= MOST_REFINED:
        columns = (slopes.second_opinion(place).centre.slope for place in places)
    else:
        columns = (slopes.central(place) for place in places)
    return np.array([column @ upstream for column in columns]).reshape(x.shape)


def alike(a: np.ndarray, b: np.ndarray, tolerance: float = 1e-4) -> bool:
    room = tolerance * (abs(b) + 0.01 * abs(b).max())
    return a.shape == b.shape and bool((abs(a - b) <= room).all())


def cause_of_shape(found: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    sizes = zip(wanted[::-1], found[::-1], strict=False)
    if len(found) >= len(wanted) and all(n in (1, m) for n, m in sizes):
        return "A broadcast is left unsummed: sum over the axes that were added or stretched"
    is_transposed = found[::-1] == wanted
    return "The gradient is transposed" if is_transposed else "Each must have its input's shape"
