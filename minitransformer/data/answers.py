"""Prompts and answers for a language model, which learns from the answers alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..support.errors import InputError, rephrased
from . import chat
from .batches import shuffled
from .text import Note, Pair

Exchange = tuple[list[int], list[int]]  # a prompt's ids, and its answer's with the end token


def give_an_end(tokenizer: Any) -> None:
    """A model that has no end token ends its answers with a line break."""
    if not tokenizer.ends and tokenizer.kept:
        tokenizer.ends = chat.ends_of(tokenizer)
    if not tokenizer.ends:
        with rephrased(InputError, before="an answer must end in a line break, but "):
            tokenizer.ends = (tokenizer.encode_alone("\n")[-1],)


def encode(
    pairs: list[Pair], tokenizer: Any, as_chat: bool, longest: int, what: str, note: Note
) -> list[Exchange]:
    """Nothing stands between a prompt and its answer, so `generate` needs only the prompt."""
    exchanges = []
    for prompt, answer in pairs:
        with rephrased(InputError, before=f"the {what} pair that starts {str(prompt)[:30]!r}: "):
            if as_chat:
                exchanges += chat.exchanges(tokenizer, prompt, answer)
            else:
                ids = [*continuing(tokenizer, answer), tokenizer.ends[0]]
                exchanges.append((tokenizer.encode(prompt) or [tokenizer.start], ids))
    if not (kept := [x for x in exchanges if sum(map(len, x)) - 1 <= longest]):
        raise InputError(f"every {what} pair is over {longest} tokens, prompt and answer together")
    if len(kept) < len(exchanges):
        note(f"dropped {len(exchanges) - len(kept)} {what} pair(s) of over {longest} tokens")
    return kept


def continuing(tokenizer: Any, text: str) -> list[int]:
    """The ids of a text that follows another. By itself, some tokenizers put a space before it."""
    ids = tokenizer.encode_alone(text)
    if tokenizer.is_ours:
        return list(ids)
    lead = tokenizer.encode_alone("\0")  # which merges with nothing
    both = tokenizer.encode_alone("\0" + text)
    return list(both[len(lead) :] if both[: len(lead)] == lead else ids)


@dataclass(frozen=True)
class Batch:
    exchanges: list[Exchange]

    @property
    def tokens(self) -> int:
        return sum(len(answer) for _, answer in self.exchanges)

    def split(self, parts: int) -> list["Batch"]:
        return [Batch(self.exchanges[i::parts]) for i in range(min(parts, len(self.exchanges)))]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids, and where the answers are. No token sees the padding, which comes after it."""
        shape = len(self.exchanges), max(sum(map(len, x)) for x in self.exchanges)
        ids, is_answer = np.zeros(shape, int), np.zeros(shape, bool)
        for row, (prompt, answer) in enumerate(self.exchanges):
            ids[row, : len(prompt) + len(answer)] = prompt + answer
            is_answer[row, len(prompt) : len(prompt) + len(answer)] = True
        return ids, is_answer


def epoch(exchanges: list[Exchange], seed: list[int], tokens: int, count: int | None) -> list[Any]:
    return shuffled(np.array([sum(map(len, x)) for x in exchanges]), seed, tokens, count)


@dataclass(frozen=True)
class Exchanges:
    tokenizer: Any
    train: list[Exchange]
    valid: list[Exchange]
    digest: str

    @property
    def longest(self) -> int:
        return max(sum(map(len, x)) for x in self.train + self.valid) - 1

    def __str__(self) -> str:
        return f"{len(self.train):,} prompts and answers"
