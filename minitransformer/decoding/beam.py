"""Beam search: keep the few best prefixes of each sentence, not only the best one."""

import bisect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..nn import rules
from ..support.backend import Array, places_of_largest, to_numpy
from ..support.slots import replaceable
from ..support.tokens import TRANSLATOR, Special
from .decoder import Decoder

ALPHA, OFFSET = 1.0, 5.0  # the paper's α of 0.6 gave short translations of Multi30k


class Hypothesis(NamedTuple):
    tokens: list[int]  # without the end token
    score: float  # log-probability over the length penalty


def length_penalty(length: Any, alpha: float, offset: float) -> Any:
    """((5 + length) / 6)^α at the usual offset. The end token counts towards the length."""
    return ((offset + length) / (offset + 1)) ** alpha


def beam_search(
    decoder: Decoder,
    limits: np.ndarray,
    beam: int,
    alpha: float = ALPHA,
    offset: float = OFFSET,
    n_best: int = 1,
    text_of: Callable[[list[int]], Any] = str,
    special: Special = TRANSLATOR,
) -> list[list[Hypothesis]]:
    """Each sentence's `n_best` hypotheses, best first, of at most `limits[i]` tokens.

    Those that `text_of` turns into the same text count as one, and an empty text as none.
    """
    finished: list[list[Hypothesis]] = [[] for _ in limits]
    best: list[list[Hypothesis]] = [[] for _ in limits]
    live = np.arange(len(limits))
    prefixes = np.full(len(limits), special.start)[:, None, None]  # (sentences, width, length)
    log_p = np.zeros((len(limits), 1))  # (sentences, width)

    for length in range(1, limits.max() + 1):
        totals, origins, tokens = extend(decoder, prefixes[..., -1], log_p, beam, special)
        penalty = length_penalty(length, alpha, offset)

        # A candidate among the best `beam` that ends is frozen, and takes no slot.
        at_limit = limits[live] == length
        ends = (tokens == special.end) | at_limit[:, None]
        for i, j in np.argwhere(ends[:, :beam] & np.isfinite(totals[:, :beam])).tolist():
            output = [*prefixes[i, origins[i, j], 1:].tolist(), int(tokens[i, j])]
            output, done = output[: length - (output[-1] == special.end)], finished[live[i]]
            bisect.insort(done, Hypothesis(output, totals[i, j] / penalty), key=lambda x: -x.score)
            best[live[i]] = distinct(done, n_best, text_of)

        # The best `beam` of the rest go on.
        totals = np.where(ends, -np.inf, totals)
        slots = np.argsort(-totals, axis=1, kind="stable")[:, :beam]
        log_p, origins, tokens = (picked(x, slots) for x in (totals, origins, tokens))

        # A sentence stops when its best prefix could not get into the n-best list even if
        # every further token were certain, or has fallen behind `beam` finished hypotheses.
        hope = log_p.max(axis=1) / length_penalty(limits[live], alpha, offset)
        bar = np.array([nth_score(best[i], n_best) for i in live])
        keeps_up = log_p.max(axis=1) / penalty > [nth_score(finished[i], beam) for i in live]
        going = np.flatnonzero((hope > bar) & (keeps_up | np.isinf(bar)))
        if not len(going):
            break
        live, log_p, origins = live[going], log_p[going], origins[going]
        prefixes = np.concatenate([prefixes[going[:, None], origins], tokens[going, :, None]], -1)
        decoder.select(going, origins)
    return [chosen or done[:1] for chosen, done in zip(best, finished, strict=True)]


def extend(
    decoder: Decoder, last: np.ndarray, log_p: np.ndarray, beam: int, special: Special
) -> list[np.ndarray]:
    """Each sentence's best candidates, in order: log-probability, old hypothesis, new token."""
    logits = decoder.step(last)
    count = min(beam + len(special.never) + 1, logits.shape[1])  # so that `beam` can go on
    best = to_numpy(np.concatenate(best_tokens(logits, count=count)))  # the one wait for a GPU
    steps, tokens = best.reshape(2, len(last), -1)
    totals = np.repeat(log_p, count, axis=1) + steps
    totals[np.isin(tokens, special.never)] = -np.inf
    order = best_first(totals, min(2 * beam, totals.shape[1]))  # at most `beam` of them end
    return [picked(totals, order), order // count, picked(tokens, order).astype(int)]


def picked(x: Array, places: Array) -> Array:
    """From each row of x, the elements at that row's places."""
    return np.take_along_axis(x, places, axis=1)


@replaceable
def best_tokens(logits: Array, *, count: int) -> tuple[Array, Array]:
    """The log-probabilities and ids of each row's `count` likeliest tokens, best first."""
    log_p, _ = rules.log_softmax(logits, axis=-1)
    ids = best_first(logits, count)
    return picked(log_p, ids), ids


def best_first(x: Array, count: int) -> Array:
    """The places of each row's `count` largest elements. Only those are sorted."""
    places = np.sort(places_of_largest(x, count))
    return picked(places, np.argsort(-picked(x, places), kind="stable"))


def distinct(ranked: list[Hypothesis], n: int, text_of: Callable[..., Any]) -> list[Hypothesis]:
    by_text: dict[Any, Hypothesis] = {}
    for hypothesis in ranked:
        if text := text_of(hypothesis.tokens):
            by_text.setdefault(text, hypothesis)
        if len(by_text) == n:
            break
    return list(by_text.values())


def nth_score(hypotheses: list[Hypothesis], n: int) -> float:
    return hypotheses[n - 1].score if len(hypotheses) >= n else -np.inf
