"""Why a gradient is wrong, from how its elements differ from the finite differences."""

import numpy as np

from .rounds import Round
from .slopes import Line

MOST_REFINED = 32  # elements; a larger input makes do with central differences
MOST_TRIED, SAMPLE = 200, 8  # and one larger than that, with a sample


def likely_cause(test: Round, line: Line) -> str:
    trial, x, whole = test.trial, line.x, test.analytic[line.x]
    if not np.isfinite(whole).all():
        kind = "a NaN" if np.isnan(whole).any() else "an infinity"
        return f"The gradient has {kind}: look for 0/0, 0·∞, or an overflow"
    if not whole.any():
        return "The gradient is all zeros, so it is dropped somewhere"
    if np.array_equal(trial.gradients(3 * test.upstream.reshape(trial.value.shape))[x], whole):
        return "Backward ignores the incoming gradient: the chain rule multiplies by it"
    places = places_to_try(whole, line)
    columns = [column_of(test, Line(x, np.unravel_index(i, x.shape))) for i in places]
    true, claimed = np.array([y @ test.upstream for y in columns]), whole.flat[places]
    if not true.any():
        return "The value does not depend on it: check that f uses the arrays that it is given"
    if alike(claimed, -true):
        return "The sign is flipped"
    is_square = x.ndim > 1 and x.shape[-1] == x.shape[-2]
    if is_square and alike(whole.swapaxes(-1, -2).flat[places], true):
        return "The gradient is transposed"
    for other, name in trial.inputs.items():
        could_be = other is not x and other.shape == x.shape
        if could_be and alike(test.analytic[other].flat[places], true):
            return f"The gradients of {trial.inputs[x]} and of {name} are swapped"
    if x.size == trial.value.size:
        diagonal = np.array([y[i] for i, y in zip(places, columns, strict=True)])
        if alike(claimed, diagonal * test.upstream[places]):
            return "It has only the Jacobian's diagonal, but each input moves other outputs too"
    return cause_in_sizes(claimed, true, x.size)


def cause_in_sizes(claimed: np.ndarray, true: np.ndarray, size: int) -> str:
    factor = float((claimed / true)[abs(true).argmax()])
    if alike(claimed, factor * true, 0.01 * min(abs(factor - 1), 0.1)):
        return f"It is off by a constant factor: backward gives {factor:.6g} times the gradient"
    if (gap := abs(claimed - true).max() / abs(true).max()) < 0.05:
        where = "look for an approximation, or an epsilon, that only forward or backward has"
        return f"It is near but not equal, off by up to {gap:.2g} of the largest slope: {where}"
    wrong = np.count_nonzero(~np.isclose(claimed, true, rtol=1e-4, atol=1e-7 * abs(true).max()))
    if 0 < wrong < 0.7 * len(true):
        of = f"its {size} elements" if len(true) == size else f"the {len(true)} elements tried"
        return f"Only {wrong} of {of} differ: look at a branch, an edge or a repeated index"
    return "No sign or factor explains it, so a term may be missing, or in the wrong order"


def places_to_try(gradient: np.ndarray, line: Line) -> np.ndarray:
    """In the flattened input. A sample has the one that failed, and others with a gradient."""
    if gradient.size <= MOST_TRIED:
        return np.arange(gradient.size)
    failed = [np.ravel_multi_index(line.element, gradient.shape)] if line.is_element else []
    return np.unique([*failed, *np.random.default_rng(0).choice(np.flatnonzero(gradient), SAMPLE)])


def column_of(test: Round, line: Line) -> np.ndarray:
    line = line._replace(element=tuple(map(int, line.element)))
    if line.x.size <= MOST_REFINED or test.noise:
        return test.opinion_on([line]).centre.slope
    return test.slopes.central(line)


def alike(a: np.ndarray, b: np.ndarray, tolerance: float = 1e-4) -> bool:
    return bool((abs(a - b) <= tolerance * (abs(b) + 0.01 * abs(b).max())).all())


def cause_of_shape(found: tuple[int, ...], wanted: tuple[int, ...]) -> str:
    if [n for n in found if n != 1] == [n for n in wanted if n != 1] and len(found) != len(wanted):
        return "They differ only by axes of length 1: reshape the gradient, or look at keepdims"
    sizes = zip(wanted[::-1], found[::-1], strict=False)
    if len(found) >= len(wanted) and all(n in (1, m) for n, m in sizes):
        return "A broadcast is left unsummed: sum over the axes that were added or stretched"
    is_transposed = found[::-1] == wanted
    return "The gradient is transposed" if is_transposed else "Each must have its input's shape"
