"""Greedy decoding: take the likeliest token, feed it back, and repeat."""

import numpy as np

from ..support.backend import to_numpy
from ..support.tokens import TRANSLATOR, Special
from .decoder import Decoder


def greedy(decoder: Decoder, limits: np.ndarray, special: Special = TRANSLATOR) -> list[list[int]]:
    """Each sentence's tokens, without the end token. Sentence i stops at `limits[i]` tokens."""
    outputs: list[list[int]] = [[] for _ in limits]
    live = np.arange(len(limits))
    tokens = np.full(len(limits), special.start)
    for length in range(1, limits.max() + 1):
        logits = decoder.step(tokens[:, None])
        for token in special.never:
            logits[:, token] = -np.inf
        tokens = to_numpy(logits.argmax(axis=-1))
        for sentence, token in zip(live.tolist(), tokens.tolist(), strict=True):
            if token != special.end:
                outputs[sentence].append(token)

        going = np.flatnonzero((tokens != special.end) & (length < limits[live]))
        if not len(going):
            break
        if len(going) < len(live):  # finished sentences leave the batch
            live, tokens = live[going], tokens[going]
            decoder.select(going, np.zeros((len(going), 1), int))
    return outputs
