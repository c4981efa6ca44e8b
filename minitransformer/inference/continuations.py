"""Sampling from any model that maps ids to logits, for many prompts at once."""

import inspect
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from ..autograd.tensor import raw
from ..data.batches import fill
from ..data.text import Note
from ..decoding.prompts import PromptDecoder, context_of
from ..decoding.sampling import Sampling, sample
from ..decoding.shortcuts import LOGITS, takes
from ..nn import Module
from ..nn.checks import expect
from ..nn.module import evaluating, is_built_in
from ..support import backend, streams
from ..support.errors import log_note

BATCH_TOKENS = 4096  # in a batch of prompts, with what they will write


def generate(
    model: Module,
    prompts: Iterable[Any],
    max_new_tokens: int = Sampling.max_new_tokens,
    temperature: float = Sampling.temperature,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    samples: int = 1,
    end: int | Collection[int] | None = None,
) -> list[list[int]]:
    """The new ids after each list of ids. A prompt's `samples` are next to each other.

    A row stops at an `end` id, which is left out.
    """
    check_module(model)
    advice = "for one that takes (source, target), use mt.translate"
    expect(reads(model, 1), f"mt.generate needs a model that takes one array of ids; {advice}")
    choice: Any = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "samples": samples}
    how = Sampling(max_new_tokens=max_new_tokens, seed=seed, **choice)
    ids = [as_ids(prompt, f"prompt {number}") for number, prompt in enumerate(prompts, 1)]
    ends = [] if end is None else list(end) if isinstance(end, Iterable) else [end]
    ends = ends and as_ids(ends, "end")
    with evaluating(model.modules()):
        return collected(draws(model, ids, how, ends), len(ids) * samples)


def check_module(model: Any) -> None:
    advice = "; give its .model" if isinstance(getattr(model, "model", None), Module) else ""
    wrong = f"the model must be a Module, not {type(model).__name__}{advice}"
    expect(isinstance(model, Module), wrong)


def reads(model: Module, count: int) -> bool:
    """Whether its `forward` can be called with this many arguments."""
    signature = inspect.signature(model.forward, follow_wrapped=False)
    try:
        signature.bind(*[None] * count, **dict.fromkeys({"cache"} & signature.parameters.keys()))
    except TypeError:
        return False
    return True


def as_ids(values: Any, what: str) -> list[int]:
    ids = backend.to_numpy(raw(values))
    fits = ids.ndim == 1 and ids.size and ids.dtype.kind in "iu" and ids.min() >= 0
    expect(fits, f"{what} must be a list of one or more ids, not {values!r:.60}")
    return list(ids.tolist())


def collected(drawn: Iterable[tuple[int, int]], rows: int) -> list[list[int]]:
    written: list[list[int]] = [[] for _ in range(rows)]
    for row, token in drawn:
        written[row].append(token)
    return written


def draws(
    model: Module,
    prompts: list[list[int]],
    how: Sampling,
    ends: Collection[int],
    keeps_first: bool = False,
    note: Note = log_note,
) -> Iterator[tuple[int, int]]:
    """Yields (row, token). A row's stream depends on the seed, its prompt and its sample alone."""
    context, said = context_of(model), False
    ids = [prompt for prompt in prompts for _ in range(how.samples)]
    rng = streams.generator()
    seeds = [int(rng.integers(2**63)) if how.seed is None else how.seed for _ in ids]

    def stream(row: int) -> np.random.Generator:
        key = (row % how.samples,) if row % how.samples else ()
        entropy = [seeds[row], *ids[row][-context:]]
        return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=key))

    for parameter in model.parameters()[:1]:
        backend.namespace(parameter.device)  # makes it the current GPU
    for rows in batches(model, ids, how.max_new_tokens):
        decoder = PromptDecoder(model, [ids[i] for i in rows], keeps_first)
        for row, token in sample(decoder, decoder.start, how, [*map(stream, rows.tolist())], ends):
            if decoder.has_slid and not said:
                said = True
                note(f"the text is too long, so the {context}-token context slides")
            yield int(rows[row]), token


def batches(model: Module, ids: list[list[int]], new_tokens: int) -> list[np.ndarray]:
    """A model that cannot be told of padding gets prompts of one length at a time."""
    sizes = np.array([len(x) for x in ids], int)
    lengths = np.minimum(sizes + min(new_tokens, 2**31), context_of(model))
    groups = [np.argsort(lengths, kind="stable")]
    if not takes(model, "real"):
        groups = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
    tokens = BATCH_TOKENS
    if not is_built_in(*model.modules()):  # it makes logits for every token of its input at once
        widest = max((max(x.shape, default=1) for x in model.parameters()), default=1)
        tokens = min(tokens, LOGITS // widest)
    return [rows for group in groups for rows in fill(group, lengths, tokens)]
