"""A language model as search sees it."""

import numpy as np

from ..models.language import LanguageModel
from ..nn import Cache
from ..nn.cache import passing
from ..nn.module import evaluating
from ..nn.shortcuts import last_position, postponing
from ..support.backend import Array
from .cache import takes_cache


class PromptDecoder:
    """A Decoder that continues prompts. Its first step takes their last tokens, `self.start`.

    A row that outgrows the context forgets its oldest quarter, and the rest is read again from
    position 0. Forgetting one token at a time would mean reading it all again for each.
    """

    def __init__(self, model: LanguageModel, prompts: list[list[int]]) -> None:
        self.model, self.modules, self.context = model, model.modules(), model.config.max_positions
        self.rows = [prompt[-self.context : -1] for prompt in prompts]
        self.start = np.array([prompt[-1] for prompt in prompts])
        self.has_slid = any(len(prompt) > self.context for prompt in prompts)
        self.keeps, self.width = takes_cache(model), 1
        self.cache: Cache | None = None

    def step(self, tokens: np.ndarray) -> Array:
        ids, real, self.width = tokens.reshape(-1, 1), None, tokens.shape[1]
        for row, (token,) in zip(self.rows, ids.tolist(), strict=True):
            row.append(token)
            if len(row) > self.context:
                del row[: max(1, self.context // 4)]
                self.cache, self.has_slid = None, True
        if self.cache is None:
            # Padding goes on the left, so that every row's next token is in the same column.
            longest = max(map(len, self.rows))
            ids = np.array([[-1] * (longest - len(row)) + row for row in self.rows])
            ids, real, self.cache = np.maximum(ids, 0), ids >= 0, Cache() if self.keeps else None
        with evaluating(self.modules):
            with postponing(self.model.generator):
                padding = {} if real is None or real.all() else {"real": real}
                logits = self.model(ids, **padding, **passing(self.cache))
            return last_position(logits).data

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        rows = (sentences[:, None] * self.width + origins).reshape(-1)
        self.rows = [list(self.rows[i]) for i in rows]
        if self.cache:
            self.cache.select(rows)
