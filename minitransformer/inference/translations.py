"""Searching with any model that maps (source, target) to logits: ids in, and ids out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.batches import fill
from ..decoding.beam import beam_search
from ..decoding.decoder import CachedDecoder
from ..decoding.greedy import greedy
from ..decoding.sampling import Sampling
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..nn import Module
from ..nn.checks import expect
from ..nn.module import evaluating, is_built_in
from ..support import backend
from ..support.tokens import END, START, Special
from .continuations import as_ids, check_module, reads
from .translator import Search


def translate(
    model: Module,
    sources: Iterable[Any],
    beam: int = Search.beam,
    max_new_tokens: int = Sampling.max_new_tokens,
    start: int = START,
    end: int = END,
) -> list[list[int]]:
    """For each list of ids, the best ids that the model writes between `start` and `end`.

    The sources are used as they are given. A beam of 1 is greedy decoding.
    """
    check_module(model)
    is_right_kind = not isinstance(model, LanguageModel) and reads(model, 2)
    advice = "for one that continues a prompt, use mt.generate"
    expect(is_right_kind, f"mt.translate needs a model that takes (source, target); {advice}")
    search, limit = Search(beam=beam), Sampling(max_new_tokens=max_new_tokens).max_new_tokens
    if isinstance(model, Transformer) and model.positions:
        limit = min(limit, model.config.max_positions)
    ids = [as_ids(source, f"source {number}") for number, source in enumerate(sources, 1)]
    start, end = as_ids([start, end], "[start, end]")
    special = Special(start, end, never=())

    for parameter in model.parameters()[:1]:
        backend.namespace(parameter.device)  # makes it the current GPU
    written: list[list[int]] = [[] for _ in ids]
    with evaluating(model.modules()):
        for rows in batches(model, ids, search) if limit else ():
            decoder = CachedDecoder(model, padded(model, [ids[i] for i in rows]))
            found = best(decoder, np.full(len(rows), limit), beam, special)
            for row, tokens in zip(rows, found, strict=True):
                written[row] = tokens
    return written


def best(decoder: Any, limits: np.ndarray, beam: int, special: Special) -> list[list[int]]:
    if beam == 1:
        return greedy(decoder, limits, special)
    found = beam_search(decoder, limits, beam, special=special)
    expect(all(found), "the model's outputs are not finite; its weights are damaged")
    return [hypotheses[0].tokens for hypotheses in found]


def batches(model: Module, ids: list[list[int]], search: Search) -> list[np.ndarray]:
    """Only our own Transformer is known to ignore padding. Others get one length at a time."""
    lengths = np.array([len(x) for x in ids], int)
    groups = [np.argsort(lengths, kind="stable")]
    if not (isinstance(model, Transformer) and is_built_in(*model.modules())):
        groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
    tokens = search.batch_tokens // search.beam
    return [rows for group in groups for rows in fill(group, lengths, tokens)]


def padded(model: Any, rows: list[list[int]]) -> list[list[int]]:
    longest = max(map(len, rows))
    return [x + [model.config.pad_id for _ in range(longest - len(x))] for x in rows]
