"""A language model as search sees it."""

import copy
import sys
from typing import Any

import numpy as np

from ..autograd.tensor import Tensor
from ..nn import Cache, Module, checks
from ..support.backend import on_device_of
from .decoder import Decoder
from .shortcuts import takes_last_only

NOTHING = -1  # pads a prefix, on the left, so that every row's next token is in the same column


def context_of(model: Module) -> int:
    """A model that does not say is given all of the text."""
    return getattr(getattr(model, "config", None), "max_positions", sys.maxsize)


class PromptDecoder(Decoder):
    """Continues prompts. Its first step takes their last tokens, `self.start`.

    A row that outgrows the context forgets its oldest quarter, and the rest is read again from
    position 0. Forgetting one token at a time would mean reading it all again for each.
    With `keeps_first`, each row's first token stays: a model may never have seen a text without it.
    """

    def __init__(self, model: Module, prompts: list[list[int]], keeps_first: bool = False) -> None:
        self.context, self.start = context_of(model), np.array([x[-1] for x in prompts])
        self.keeps_first = keeps_first and self.context > 1
        self.has_slid = any(len(prompt) > self.context for prompt in prompts)
        rows = [prompt[-self.context :] for prompt in prompts]
        if self.keeps_first:
            rows = [[prompt[0], *row[1:]] for prompt, row in zip(prompts, rows, strict=True)]
        longest = max(map(len, rows))
        padded = np.array([[NOTHING] * (longest - len(x)) + x for x in rows], int)
        super().__init__(model, padded[:, :-1])
        self.takes_last_only = takes_last_only(model)

    def next_logits(self) -> Tensor:
        prefixes = self.to_read()
        more: dict[str, Any] = {"last_only": True} if self.takes_last_only else {}
        more |= {"real": prefixes != NOTHING} if NOTHING in prefixes else {}
        logits = self.model(np.maximum(prefixes, 0), cache=self.cache, **more)
        return checks.logits(logits)[:, -1]

    def to_read(self) -> np.ndarray:
        if self.length > self.context:
            self.slide()
        return self.unseen()

    def slide(self) -> None:
        """Make room in each row that is too long, and read it again."""
        oldest = self.prefixes[:, -self.context - 1].copy()
        too_long = oldest != NOTHING
        if too_long.any():
            first = -self.context - 1 + max(1, self.context // 4)
            self.prefixes[too_long, :first] = NOTHING
            if self.keeps_first:
                self.prefixes[too_long, first] = oldest[too_long]
            self.has_slid = True
            if self.cached and not too_long.all() and self.length <= 2 * self.context:
                self.read_again(too_long)
            else:  # the columns that hold only padding go too, so the whole cache starts again
                self.prefixes = self.prefixes[:, (self.prefixes != NOTHING).any(axis=0)]
                self.cache, self.cached = self.cache and Cache(), 0

    def read_again(self, rows: np.ndarray) -> None:
        """Replace these rows of the cache, and leave the others."""
        alone: Any = copy.copy(self)
        alone.prefixes, alone.cache, alone.cached = self.prefixes[rows, :-1], Cache(), 0
        alone.next_logits()
        for owner, arrays in self.cache.past.items() if self.cache else ():
            for old, new in zip(arrays, alone.cache.past[owner], strict=True):
                old[on_device_of(old, np.flatnonzero(rows))] = new
