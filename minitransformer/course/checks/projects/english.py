"""Real text that needs no download: the reference manual that Python's `help` shows."""

import functools

import numpy as np


@functools.cache
def english() -> str:
    from pydoc_data.topics import topics  # here, since the stages do not need it

    return " ".join(" ".join(topics.values()).split())


def windows(text: str, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The text's distinct characters, and its ids, cut into rows that are then shuffled."""
    letters, ids = np.unique(list(text), return_inverse=True)
    rows = ids[: len(ids) // length * length].reshape(-1, length)
    return letters, np.random.default_rng(0).permutation(rows)
