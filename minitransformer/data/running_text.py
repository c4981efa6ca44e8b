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
    """With a `start` token, each is read after that, and its own first token is no target."""

    ids: np.ndarray  # (windows, length + 1): each token but the last predicts the next
    start: int | None = None

    @property
    def tokens(self) -> int:
        return self.ids[:, 1:].size

    def split(self, parts: int) -> list["Windows"]:
        return [Windows(x, self.start) for x in np.array_split(self.ids, min(parts, len(self.ids)))]

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids, and which of them count as targets."""
        ids = self.ids if self.start is None else np.insert(self.ids, 0, self.start, axis=1)
        counts = np.arange(ids.shape[1]) >= ids.shape[1] - self.ids.shape[1] + 1
        return ids, np.broadcast_to(counts, ids.shape)


def windows_at(ids: np.ndarray, places: np.ndarray, length: int, start: int | None) -> Windows:
    return Windows(ids[places[:, None] + np.arange(length + 1)], start)


def cover(ids: np.ndarray, context: int, count: int, start: int | None = None) -> list[Windows]:
    """Batches of up to `count` windows, in order, that predict every token but the first once."""
    batches, length = [], context
    if start is not None and len(ids) > context + 1:  # the first window has its own start token
        batches, ids, length = [Windows(ids[None, : context + 1])], ids[context:], context - 1
    start = start if batches else None
    whole = (len(ids) - 1) // length
    places = np.arange(whole) * length
    for first in range(0, whole, count):
        batches.append(windows_at(ids, places[first : first + count], length, start))
    if len(ids) > whole * length + 1:
        batches.append(Windows(ids[None, whole * length :], start))
    return batches


@dataclass(frozen=True)
class RunningText:
    tokenizer: ExactTokenizer
    train: np.ndarray
    valid: np.ndarray
    context: int
    digest: str
    start: int | None = None  # the token that goes before each window

    @property
    def longest(self) -> int:
        """The length of a training window. A text that is shorter than the context is one."""
        return min(self.context - (self.start is not None), len(self.train) - 1)

    def epoch(self, seed: list[int], count: int) -> list[np.ndarray]:
        """Where each batch's windows start. They tile the text, from a new offset each epoch."""
        rng, length, room = np.random.default_rng(seed), self.longest, len(self.train) - 1
        windows = max(1, room // length - 1)
        starts = rng.integers(room - windows * length + 1) + length * rng.permutation(windows)
        return [starts[i : i + count] for i in range(0, windows, count)]

    def __str__(self) -> str:
        return f"{len(self.train):,} tokens"
