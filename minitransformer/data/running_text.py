"""One long text as tokens, and the windows of it that a language model trains on."""

import hashlib
import unicodedata
from dataclasses import dataclass

import numpy as np

from ..support.errors import InputError
from .exact_tokenizers import ExactTokenizer
from .text import read_blocks

PIECE = 1 << 20  # characters tokenised at one time, which bounds memory


def read_text(paths: list[str], between: str = "\n") -> str:
    """The files, joined. Line ends become LF, and accents are composed; nothing else changes.

    `between` keeps a last line that has no line end apart from the next file's first line.
    """
    text = ""
    for path in paths:
        text += between if text and not text.endswith("\n") else ""
        text += "".join(line for block in read_blocks(path) for line in block)
    return unicodedata.normalize("NFC", text)


def digest_of(train: str, valid: str) -> str:
    return hashlib.sha256(f"{train}\0{valid}".encode()).hexdigest()


def encode(text: str, tokenizer: ExactTokenizer, what: str) -> np.ndarray:
    parts, start = [np.zeros(0, np.int32)], 0
    while start < len(text):
        stop = text.find("\n", start + PIECE) + 1 or len(text)
        parts.append(np.array(tokenizer.encode([text[start:stop]])[0], np.int32))
        start = stop
    if len(ids := np.concatenate(parts)) < 2:
        raise InputError(f"the {what} text is too short: it has {len(ids)} token(s), and needs 2")
    return ids


@dataclass(frozen=True)
class Windows:
    ids: np.ndarray  # (windows, length + 1): each token but the last predicts the next

    @property
    def tokens(self) -> int:
        return self.ids[:, 1:].size

    def split(self, parts: int) -> list["Windows"]:
        return [Windows(x) for x in np.array_split(self.ids, min(parts, len(self.ids)))]


def windows_at(ids: np.ndarray, starts: np.ndarray, length: int) -> Windows:
    return Windows(ids[starts[:, None] + np.arange(length + 1)])


def cover(ids: np.ndarray, length: int, count: int) -> list[Windows]:
    """Batches of up to `count` windows, in order, that predict every token but the first once."""
    whole = (len(ids) - 1) // length
    starts = np.arange(whole) * length
    batches = [windows_at(ids, starts[i : i + count], length) for i in range(0, whole, count)]
    return batches + [Windows(ids[None, whole * length :])] * (len(ids) > whole * length + 1)


@dataclass(frozen=True)
class RunningText:
    tokenizer: ExactTokenizer
    train: np.ndarray
    valid: np.ndarray
    context: int
    digest: str

    @property
    def longest(self) -> int:
        """The length of a training window. A text that is shorter than the context is one."""
        return min(self.context, len(self.train) - 1)

    def epoch(self, seed: list[int], count: int) -> list[np.ndarray]:
        """Where each batch's windows start. They tile the text, from a new offset each epoch."""
        rng, length, room = np.random.default_rng(seed), self.longest, len(self.train) - 1
        windows = max(1, room // length - 1)
        starts = rng.integers(room - windows * length + 1) + length * rng.permutation(windows)
        return [starts[i : i + count] for i in range(0, windows, count)]

    def __str__(self) -> str:
        return f"{len(self.train):,} tokens"
