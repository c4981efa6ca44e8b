"""Right, wrong, or cannot tell."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from ..autograd.gradcheck import RTOL, upstream_for
from ..autograd.trials import GradcheckError, Passed, Trial
from . import diagnosis
from .directions import Directions
from .progress import Progress
from .rounds import Round
from .slopes import Slopes

MOST_ELEMENTS = 4000  # with more in all, each array is tested along directions
MOST_ROUNDS, DIRECTIONS = 4, 2


@np.errstate(all="ignore")
def judge(
    trial: Trial,
    rtol: float | None = None,
    atol: float | None = None,
    most_elements: float = MOST_ELEMENTS,
) -> Passed:
    """A large output hides a small one's gradient. So later rounds give the small more weight."""
    slopes = Slopes(trial)
    if np.isnan(slopes.value).any():
        raise GradcheckError("cannot tell: the value of f has a NaN here", undecided=True)
    if slopes.value.size and np.isinf(slopes.value).all():
        raise GradcheckError("cannot tell: the value of f is infinite here", undecided=True)
    upstream = np.where(np.isinf(slopes.value), 0, upstream_for(slopes.value.shape))
    first = Round(slopes, upstream, RTOL if rtol is None else rtol, atol)
    is_large = sum(x.size for x in trial.inputs) > most_elements
    is_once = rtol is not None or atol is not None
    for done in along_directions(first, is_once) if is_large else by_elements(first, is_once):
        if done.faults:
            raise failure(done, is_later=done is not first)
    if first.doubts:
        (x, doubt), *others = first.doubts.items()
        facts = f"cannot tell: {doubt}; check at another point"
        error = GradcheckError(facts, trial.hints.get(x, ""), undecided=True)
        error.others = listed("Also undecided", [trial.inputs[x] for x, _ in others])
        raise error
    how = f"along {DIRECTIONS} random directions" if is_large else "element by element"
    return trial.passed(first.max_error, how)


def by_elements(test: Round, is_once: bool) -> Iterator[Round]:
    slopes, upstream = test.slopes, test.upstream
    for _ in range(MOST_ROUNDS):
        with Progress(sum(x.size for x in slopes.trial.inputs), "element") as progress:
            for x in slopes.trial.inputs:
                test.begin(x)
                for line in slopes.elements(x):
                    if x not in test.faults:
                        test.test_element(line)
                    progress.update()
        test.test_kinks_together()
        yield test
        if is_once or not test.hidden.any() or np.array_equal(test.hidden, test.upstream != 0):
            return
        weights = np.where(test.hidden, upstream / test.largest, 0)
        test = Round(slopes, weights, test.rtol, test.atol)


def along_directions(test: Round, is_once: bool) -> Iterator[Round]:
    slopes, upstream, served = test.slopes, test.upstream, Counter[float]()
    arrays = [x for x in slopes.trial.inputs if x.size]
    with Progress(DIRECTIONS * len(arrays), "direction") as progress:
        for number in range(DIRECTIONS):
            if number and not (is_once or test.noise or upstream.size == 1):
                floor = 1e12 * slopes.rounding  # so that no output's rounding counts for much
                weights = np.where(test.largest > 1e-290, upstream / (test.largest + floor), 0)
                test = Round(slopes, weights, test.rtol, test.atol) if weights.any() else test
            for x in arrays:
                test.begin(x)
                Directions(test, served).test_array(x)
                progress.update()
            slopes.check_inputs()
            yield test


def failure(test: Round, is_later: bool) -> GradcheckError:
    (x, (line, numeric, cause)), *others = test.faults.items()
    cause = test.trial.hints.get(x) or cause or diagnosis.likely_cause(test, line)
    part = ", for the outputs that larger ones hide" if is_later else ""
    claimed, numeric = (y / test.unit(line) for y in (line.part_of(test.analytic), numeric))
    found = f"backward gives {claimed:.7g}, but finite differences give {numeric:.7g}"
    error = GradcheckError(f"{test.named(line)}{part}: {found}", cause)
    error.others = listed("Also wrong", [test.trial.inputs[x] for x, _ in others])
    return error


def listed(title: str, names: list[str]) -> str:
    return f"{title}: {', '.join(names)}" if names else ""
