"""Prompts in, text out: a language model and its tokenizer behind two methods."""

import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..data.batches import fill
from ..data.running_text import cover
from ..data.text import Note
from ..decoding.prompts import PromptDecoder
from ..decoding.sampling import Sampling, sample
from ..models.language import LanguageModel
from ..nn.module import evaluating
from ..support import backend, streams
from ..support.errors import InputError, log_note, rephrased
from .scoring import log_probabilities

BATCH_TOKENS = 4096  # in a batch of prompts, with what they will write
SCORED_TOKENS = 512  # whose logits exist at one time


class Generator:
    """What `mt.load` returns for a language model."""

    def __init__(self, model: LanguageModel, tokenizer: Any, note: Note = log_note) -> None:
        self.model, self.tokenizer, self.note = model.eval(), tokenizer, note

    def generate(
        self,
        prompts: Iterable[str],
        max_new_tokens: int = Sampling.max_new_tokens,
        temperature: float = Sampling.temperature,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> list[str]:
        """Each prompt's continuation, without the prompt. The other prompts do not alter it."""
        choice: Any = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
        how = Sampling(max_new_tokens=max_new_tokens, seed=seed, **choice)
        ids = [x or [self.tokenizer.start] for x in self.encode(prompts, "prompt")]
        written: list[list[int]] = [[] for _ in ids]
        for row, token in self.draws(ids, how):
            written[row].append(token)
        return [self.text_after(*pair) for pair in zip(ids, written, strict=True)]

    def stream(self, prompt: str, **options: Any) -> Iterator[str]:
        """One prompt's continuation, piece by piece. The options are those of `generate`."""
        ids, written, shown = self.encode([prompt], "prompt")[0] or [self.tokenizer.start], [], 0
        for _, token in self.draws([ids], Sampling(**options)):
            written.append(token)
            # A character's bytes may be split over tokens. Until the last, it decodes as U+FFFD.
            if piece := self.text_after(ids, written).rstrip("\ufffd")[shown:]:
                shown += len(piece)
                yield piece
        if rest := self.text_after(ids, written)[shown:]:
            yield rest

    def draws(self, ids: list[list[int]], how: Sampling) -> Iterator[tuple[int, int]]:
        context, said = self.model.config.max_positions, False
        lengths = np.array([min(len(x) + how.max_new_tokens, context) for x in ids], int)
        rng = streams.generator()
        seeds = [int(rng.integers(2**63)) if how.seed is None else how.seed for _ in ids]
        backend.namespace(self.model.parameters()[0].device)  # makes it the current GPU
        for rows in fill(np.argsort(lengths, kind="stable"), lengths, BATCH_TOKENS):
            decoder = PromptDecoder(self.model, [ids[i] for i in rows], self.tokenizer.adds_start)
            rngs = [np.random.default_rng([seeds[i], *ids[i][-context:]]) for i in rows]
            for row, token in sample(decoder, decoder.start, how, rngs, self.tokenizer.ends):
                if decoder.has_slid and not said:
                    said = True
                    self.note(f"the text is too long, so the {context}-token context slides")
                yield int(rows[row]), token

    def text_after(self, prompt: list[int], written: list[int]) -> str:
        """Decoded behind the prompt, since some tokenizers drop a text's first space."""
        return self.tokenizer.decode(prompt + written)[len(self.tokenizer.decode(prompt)) :]

    def score(self, lines: Iterable[str]) -> list[np.ndarray]:
        """The log-probability of each token of each line, after the token that starts a text.

        A line that is longer than the context is scored in windows, one after another.
        """
        start = [] if self.tokenizer.adds_start else [self.tokenizer.start]
        with evaluating(self.model.modules()):
            return [self.score_ids(np.array(start + ids)) for ids in self.encode(lines, "line")]

    def score_ids(self, tokens: np.ndarray) -> np.ndarray:
        """Where the tokenizer adds a start token, each later window is read after that too."""
        context = self.model.config.max_positions
        kept = int(self.tokenizer.adds_start and context > 1)
        first, rest = tokens[: context + 1], tokens[min(context, len(tokens) - 1) :]
        parts = [np.zeros(0, np.float32)]
        for part, lead in ((first, 0), (rest, kept)):
            for windows in cover(part, context - lead, max(1, SCORED_TOKENS // context)):
                ids = np.pad(windows.ids[:, :-1], [(0, 0), (lead, 0)], constant_values=tokens[0])
                parts.append(log_probabilities(self.model(ids)[:, lead:], windows.ids[:, 1:]))
        return np.concatenate(parts, axis=None)

    def encode(self, texts: Iterable[str], what: str) -> list[list[int]]:
        if isinstance(texts, str):
            raise InputError(f"give a list of {what}s, not one string")
        ids = []
        for number, text in enumerate(texts, 1):
            if self.tokenizer.is_ours and isinstance(text, str):
                text = unicodedata.normalize("NFC", text)  # as its training text was
            with rephrased(InputError, before=f"{what} {number}: "):
                ids += self.tokenizer.encode([text])
        return ids
