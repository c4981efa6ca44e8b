"""A model as search sees it: the next logits, and a way to reorder rows.

There is no second model here. Each step calls the model's own `forward`, as training does.
"""

from typing import Any

import numpy as np

from .. import nn
from ..autograd.tensor import Tensor
from ..nn import checks
from ..nn.module import evaluating
from ..support.backend import Array
from ..support.slots import replaceable
from . import shortcuts


class Decoder:
    """Keeps each hypothesis's tokens so far, and the KV cache. A search needs only `step` and
    `select`, so any object that has those two will do.

    Each sentence has the same number of hypotheses, its `width`, in rows next to each other.
    """

    def __init__(self, model: Any, prefixes: np.ndarray) -> None:
        self.model, self.modules = model, model.modules()
        self.prefixes, self.width = prefixes, 1  # (sentences·width, length)
        self.cache = nn.Cache() if shortcuts.takes(model, "cache") else None
        self.cached = 0  # how much of each prefix the cache has seen

    def step(self, tokens: np.ndarray) -> Array:
        """Append (sentences, width) tokens, and return logits: (sentences·width, vocabulary)."""
        new, self.width = tokens.reshape(-1, 1), tokens.shape[1]
        self.prefixes = np.hstack([self.prefixes, new]) if self.length else new
        with evaluating(self.modules):
            return self.next_logits().data

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        """Go on with these sentences only. New hypothesis j extends old one origins[i, j]."""
        rows = (sentences[:, None] * self.width + origins).reshape(-1)
        self.prefixes, self.width = self.prefixes[rows], origins.shape[1]
        if self.cache:
            self.cache.select(rows)

    @property
    def length(self) -> int:
        return self.prefixes.shape[1]

    def unseen(self) -> np.ndarray:
        """What the model must now read: with a cache, only the new tokens."""
        start, self.cached = self.cached, self.length if self.cache else 0
        return self.prefixes[:, start:]

    def next_logits(self) -> Tensor:
        raise NotImplementedError


class CachedDecoder(Decoder):
    """For a batch of source ids, and any model that maps (source, target) to logits."""

    def __init__(self, model: nn.Module, src_ids: Any) -> None:
        self.src = checks.batch_of_ids(src_ids)
        super().__init__(model, np.zeros((len(self.src), 0), int))

    @replaceable
    def next_logits(self) -> Tensor:
        src = self.src.repeat(self.width, axis=0)
        return checks.logits(self.model(src, self.unseen(), cache=self.cache))[:, -1]

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        super().select(sentences, origins)
        self.src = self.src[sentences]
