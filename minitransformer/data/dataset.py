"""From pairs of lines to what training needs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..support.errors import InputError
from .batches import Corpus, Sentences
from .text import Note, Pair
from .tokenizers import LONGEST_PIECE, Subwords, Tokenizer


@dataclass(frozen=True)
class Dataset:
    tokenizer: Tokenizer
    train: Corpus
    valid: Corpus
    valid_pairs: list[Pair]
    digest: str  # of the text, so that a resumed run can tell that it changed

    @property
    def longest(self) -> int:
        return max(int(x.lengths.max()) for c in (self.train, self.valid) for x in (c.src, c.tgt))

    def __str__(self) -> str:
        return f"{len(self.train):,} pairs"


def digest_of(*groups: Iterable[Pair]) -> str:
    digest = hashlib.sha256()
    for pairs in groups:
        for src, tgt in pairs:
            digest.update(f"{src}\t{tgt}\n".encode())
        digest.update(b"\n")
    return digest.hexdigest()


def without_blanks(pairs: list[Pair], what: str, note: Note) -> list[Pair]:
    kept = [pair for pair in pairs if all(side and str(side).strip() for side in pair)]
    if not kept:
        raise InputError(f"the {what} data has no pair with text on both sides")
    if len(kept) < len(pairs):
        note(f"dropped {len(pairs) - len(kept)} {what} pair(s) with a blank side")
    return kept


def hold_out(pairs: list[Pair], note: Note) -> tuple[list[Pair], list[Pair]]:
    """A twentieth of the pairs, at most 1,000, for validation: the same ones for any seed."""
    if len(pairs) < 2:
        raise InputError("with no validation files, training needs at least 2 pairs")
    count = min(1000, max(1, len(pairs) // 20))
    held = set(np.random.default_rng(0).permutation(len(pairs))[:count].tolist())
    note(f"no validation files: holding out {count} of the {len(pairs):,} pairs for validation")
    return [p for i, p in enumerate(pairs) if i not in held], [pairs[i] for i in sorted(held)]


def may_fit(pair: Pair, max_length: int) -> bool:
    """False if no vocabulary could make this pair short enough. It spares tokenising it."""
    return max(map(len, pair)) <= max_length * LONGEST_PIECE


def note_if_smaller(size: int, wanted: int, note: Note) -> None:
    if size < wanted:
        note(f"the text is too small for {wanted:,} subwords: the vocabulary has {size:,}")


def learn_subwords(pairs: list[Pair], size: int, max_length: int, note: Note) -> Subwords:
    lines = [line for pair in pairs if may_fit(pair, max_length) for line in pair]
    if not lines:
        raise InputError(f"every training pair is over max_length, {max_length} tokens")
    tokenizer = Subwords.learn(lines, size)
    note_if_smaller(tokenizer.size, size, note)
    characters = sorted(set().union(*lines) - {" "})
    if lost := " ".join(c for c in characters if tokenizer.decode(tokenizer.encode([c])[0]) != c):
        note(f"SentencePiece cannot keep these characters, so no translation will: {lost}")
    return tokenizer


def encode(
    pairs: list[Pair], tokenizer: Tokenizer, max_length: int, what: str, note: Note
) -> tuple[Corpus, list[Pair]]:
    """The pairs of at most `max_length` tokens a side, as ids and as text."""
    candidates = [pair for pair in pairs if may_fit(pair, max_length)]
    src, tgt = (Sentences(tokenizer.encode([pair[i]])[0] for pair in candidates) for i in (0, 1))
    rows = np.flatnonzero(np.maximum(src.lengths, tgt.lengths) <= max_length + 1)
    if not len(rows):
        raise InputError(f"every {what} pair is over max_length, {max_length} tokens")
    if len(rows) < len(pairs):
        note(f"dropped {len(pairs) - len(rows)} {what} pair(s) of over {max_length} tokens")
    for side in (src, tgt):
        side.starts, side.lengths = side.starts[rows], side.lengths[rows]
    return Corpus(src, tgt), [candidates[i] for i in rows]


def build(
    train: list[Pair], valid: list[Pair], tokenizer: Tokenizer, max_length: int, note: Note
) -> Dataset:
    corpus, _ = encode(train, tokenizer, max_length, "training", note)
    valid_corpus, valid_pairs = encode(valid, tokenizer, max_length, "validation", note)
    return Dataset(tokenizer, corpus, valid_corpus, valid_pairs, digest_of(train, valid))
