import numpy as np
import pytest

from minitransformer import InputError
from minitransformer.decoding.sampling import Sampling, draw

from ..helpers import assert_close


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.6, 0.3]),
        ({"top_k": 99, "top_p": 1.0}, [0.1, 0.6, 0.3]),
        ({"top_k": 2, "temperature": 0.5}, [0, 0.8, 0.2]),
        ({"top_p": 0.61}, [0, 2 / 3, 1 / 3]),
        ({"top_k": 2, "top_p": 0.65}, [0, 1, 0]),  # 0.6 is two thirds of what top-k left
        ({"top_p": 1e-9}, [0, 1, 0]),
        ({"temperature": 1e-320}, [0, 1, 0]),
    ],
)
def test_draws_follow_their_distribution(options, expected):
    rng, how = np.random.default_rng(0), Sampling(**options)
    drawn = [draw(np.log([0.1, 0.6, 0.3]), how, rng) for _ in range(3000)]
    assert_close(np.bincount(drawn, minlength=3) / 3000, expected, 0.025)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_logits_that_are_not_finite_are_refused(bad):
    with pytest.raises(InputError, match="not finite"):
        draw(np.array([0.0, bad]), Sampling(temperature=0), np.random.default_rng(0))
