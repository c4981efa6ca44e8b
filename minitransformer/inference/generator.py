"""Prompts in, text out: a language model and its tokenizer behind a few methods."""

import sys
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..data import chat
from ..data.running_text import Windows, cover
from ..data.text import valid
from ..decoding.prompts import context_of
from ..decoding.sampling import Sampling
from ..decoding.scoring import log_probabilities
from ..kernels.edits import is_released
from ..models.language import LanguageModel
from ..nn.module import evaluating
from ..support import workers
from ..support.errors import InputError, rephrased
from ..support.fields import check_known
from . import continuations
from .text_model import TextModel

SCORED_TOKENS = 512  # in a batch of windows
MARGIN = 64  # tokens; cutting a text may change its first few
LOOK_BACK = 8  # tokens that may change how the next one decodes


class Generator(TextModel):
    """What `mt.load` returns for a language model."""

    model: LanguageModel

    def generate(
        self,
        prompts: Iterable[str],
        max_new_tokens: int = Sampling.max_new_tokens,
        temperature: float = Sampling.temperature,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        samples: int = 1,
    ) -> list[str]:
        """Each prompt's continuations, without the prompt. The other prompts do not alter them."""
        choice: Any = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        how = Sampling(max_new_tokens=max_new_tokens, samples=samples, **choice)
        ids = [x or [self.tokenizer.start] for x in self.encode(prompts, "prompt", tail=True)]
        return self.texts_after(ids, how, self.tokenizer.ends)

    def stream(self, prompt: str, **options: Any) -> Iterator[str]:
        """One prompt's continuation, piece by piece. The options are those of `generate`."""
        ids = self.encode([prompt], "prompt", tail=True)[0] or [self.tokenizer.start]
        yield from self.pieces_after(ids, options, self.tokenizer.ends)

    def chat(self, messages: list[dict[str, str]], **options: Any) -> str:
        """The reply to [{"role": "user", "content": ...}, ...], by the model's chat template."""
        return "".join(self.reply(messages, options))

    def reply(self, messages: list[dict[str, str]], options: dict[str, Any]) -> Iterator[str]:
        ids = chat.prompt_ids(self.tokenizer, messages)
        return self.pieces_after(ids, options, chat.ends_of(self.tokenizer))

    def texts_after(self, ids: list[list[int]], how: Sampling, ends: Any) -> list[str]:
        with evaluating(self.model.modules()):
            written = continuations.collected(self.draws(ids, how, ends), len(ids) * how.samples)
        return [self.text_after(ids[row // how.samples], new) for row, new in enumerate(written)]

    def pieces_after(self, ids: list[int], options: dict[str, Any], ends: Any) -> Iterator[str]:
        for name in options:
            check_known("option", name, Sampling.__dataclass_fields__)
        if (how := Sampling(**options)).samples > 1:
            raise InputError("stream and chat give one text; for several samples, use generate")
        before, written, shown = ids, [], 0
        for _, token in self.draws([ids], how, ends):
            written.append(token)
            # A character's bytes may be split over tokens. Until the last, it decodes as U+FFFD.
            if piece := (text := self.text_after(before, written)).rstrip("\ufffd")[shown:]:
                shown += len(piece)
                yield piece
            if text and shown == len(text):
                before, written, shown = before[-LOOK_BACK:] + written, [], 0
        if rest := self.text_after(before, written)[shown:]:
            yield rest

    def draws(self, ids: list[list[int]], how: Sampling, ends: Any = None) -> Iterator[Any]:
        ends = self.tokenizer.ends if ends is None else ends
        return continuations.draws(self.model, ids, how, ends, self.tokenizer.adds_start, self.note)

    def text_after(self, prompt: list[int], written: list[int]) -> str:
        """Decoded behind the prompt's end, since some tokenizers drop a text's first space."""
        end = prompt[-LOOK_BACK:]
        return self.tokenizer.decode(end + written)[len(self.tokenizer.decode(end)) :]

    def score(self, lines: Iterable[str]) -> list[np.ndarray]:
        """The log-probability of each token of each line, after the token that starts a text.

        A line that is longer than the context is scored in windows, one after another.
        """
        start = [] if self.tokenizer.adds_start else [self.tokenizer.start]
        with evaluating(self.model.modules()), workers.threads(1):
            return [self.score_ids(np.array(start + ids)) for ids in self.encode(lines, "line")]

    def score_ids(self, tokens: np.ndarray) -> np.ndarray:
        """Where the tokenizer adds a start token, each later window is read after that too."""
        context = self.model.config.max_positions
        start = self.tokenizer.start if self.tokenizer.adds_start and context > 1 else None
        batches = cover(tokens, context, max(1, SCORED_TOKENS // context), start)

        def score(batch: Windows) -> np.ndarray:
            ids, counts = batch.arrays()
            return log_probabilities(self.model, [ids[:, :-1]], ids[:, 1:])[counts[:, 1:]]

        # The plain code leaves the cores to BLAS, unless a command has taken them from it.
        is_shared = is_released(self.model) and workers.blas_threads() == 1
        each = workers.current().share if is_shared else workers.current().map
        return np.concatenate([np.zeros(0, np.float32), *each(score, batches)], axis=None)

    def encode(self, texts: Iterable[str], what: str, tail: bool = False) -> list[list[int]]:
        """With `tail`, a long text is cut to an end that still more than fills the context."""
        if isinstance(texts, str):
            raise InputError(f"give a list of {what}s, not one string")
        ids, enough = [], context_of(self.model) + MARGIN if tail else sys.maxsize
        for number, text in enumerate(texts, 1):
            if self.tokenizer.is_ours and isinstance(text, str):
                text = unicodedata.normalize("NFC", text)  # as its training text was
            with rephrased(InputError, before=f"{what} {number}: "):
                ids.append(self.last_ids(valid(text), enough, 4 * enough))
        return ids

    def last_ids(self, text: str, enough: int, size: int) -> list[int]:
        ids = self.tokenizer.encode([text[-size:]])[0]
        is_done = len(ids) >= enough or size >= len(text)
        return ids if is_done else self.last_ids(text, enough, 2 * size)
