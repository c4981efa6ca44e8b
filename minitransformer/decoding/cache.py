"""A model as search sees it: the next logits, and a way to reorder rows.

There is no second decoder here. Each step calls the model's own `forward`, as training does.
"""

import inspect
from typing import Any, Protocol

import numpy as np

from .. import nn
from ..nn import checks
from ..nn.module import evaluating
from ..support.backend import Array


class Decoder(Protocol):
    """What a search needs. Each sentence has the same number of hypotheses, its `width`."""

    def step(self, tokens: np.ndarray) -> Array:
        """Append (sentences, width) tokens, and return logits: (sentences·width, vocabulary)."""

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        """Go on with these sentences only. New hypothesis j extends old one origins[i, j]."""


class CachedDecoder:
    """A Decoder for a batch of source ids, and any model that maps (source, target) to logits."""

    def __init__(self, model: nn.Module, src_ids: Any) -> None:
        self.model, self.modules, self.src = model, model.modules(), checks.batch_of_ids(src_ids)
        self.cache = nn.Cache() if takes_cache(model) else None
        self.prefixes = np.zeros((len(self.src), 0), int)  # (sentences·width, length)

    @property
    def length(self) -> int:
        return self.prefixes.shape[1]

    def step(self, tokens: np.ndarray) -> Array:
        new, width = tokens.reshape(-1, 1), tokens.shape[1]
        self.prefixes = np.hstack([self.prefixes, new]) if self.length else new
        with evaluating(self.modules):
            if self.cache:
                return self.model(self.src, new, cache=self.cache).data[:, -1]
            return self.model(self.src.repeat(width, axis=0), self.prefixes).data[:, -1]

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        width = len(self.prefixes) // len(self.src)
        rows = (sentences[:, None] * width + origins).reshape(-1)
        self.src, self.prefixes = self.src[sentences], self.prefixes[rows]
        if self.cache:
            self.cache.select(rows, sentences)


def takes_cache(model: nn.Module) -> bool:
    """False if some `forward` on the way does not name `cache`, and so expects whole prefixes."""

    def names_cache(function: Any) -> bool:
        return "cache" in inspect.signature(function, follow_wrapped=False).parameters

    carriers: Any = (
        nn.MultiheadAttention,
        nn.blocks.Layer,
        nn.TransformerEncoder,
        nn.TransformerDecoder,
    )
    below = getattr(model, "decoder", model).modules()
    on_the_way = [module.forward for module in (model, *below) if isinstance(module, carriers)]
    return all(
        map(names_cache, [model.forward, getattr(model, "decode", model.forward), *on_the_way])
    )


def survivors(going: np.ndarray) -> np.ndarray:
    """The rows where `going` is true. The last ones fill the gaps, so that the rest stay put."""
    rows = np.arange(going.sum())
    rows[~going[: len(rows)]] = np.flatnonzero(going)[going[: len(rows)].sum() :]
    return rows


def beside_their_parents(slots: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """Each row of `slots`, reordered so that each hypothesis's first child takes its place.

    Any order gives the same search. In this one, few rows of the cache have to move.
    """
    sentences, width = np.arange(len(slots))[:, None], slots.shape[1]
    first_child = np.full((len(slots), origins.max() + 1), width)
    np.minimum.at(first_child, (sentences, origins), np.arange(width))
    stays = (first_child[sentences, origins] == np.arange(width)) & (origins < width)
    result = np.full_like(slots, -1)
    result[np.nonzero(stays)[0], origins[stays]] = slots[stays]
    result[result < 0] = slots[~stays]
    return result
