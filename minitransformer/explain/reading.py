"""What a model reads and writes for one text, with a label for each token."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autograd.tensor import raw
from ..data.text import clean
from ..data.tokenizers import Subwords
from ..inference.continuations import as_ids
from ..inference.generator import Generator
from ..inference.translator import Search, Translator, search_tokens
from ..models.language import LanguageModel
from ..models.transformer import Transformer
from ..support.errors import InputError
from ..support.tokens import END, START, UNKNOWN
from .labels import label_of, labels_in, spelt

KINDS = {
    "encoder": "encoder self-attention",
    "decoder": "decoder self-attention",
    "cross": "decoder attending to the source",
}
MOST_TOKENS = 64  # a side; past that, the labels cannot be read
LONGEST_TEXT = 256 * MOST_TOKENS  # characters; a longer text is refused before it is tokenised
AS_A_PAIR = "a Transformer takes its ids as one pair, as in explore(model, (source, target))"
AS_A_FUNCTION = "labels must be a function from one id to its text"
DECODING = "with a tokenizer, write labels=lambda i: tokenizer.decode([i])"


@dataclass
class Reading:
    inputs: tuple[Any, ...]  # the model's arguments, for a batch of one
    labels: dict[str, list[str]]  # of what is "read", and a translator's "source" and "written"
    label: Callable[[int], str]  # of any token that the model may write
    written: list[int] | None = None  # by a translator, at each position
    is_cut: bool = False  # the translation has not ended

    def sides(self, kind: str) -> tuple[str, str]:
        """The keys of `labels` for an attention map's queries and keys.

        A translator's query is labelled with the token that the decoder is about to write.
        """
        queries = "source" if kind == "encoder" else "written" if self.written else "read"
        return queries, "read" if kind == "decoder" else "source"


def model_and_reading(subject: Any, given: Any, labels: Any = None) -> tuple[Any, Reading]:
    """A Translator or a Generator is given a text, and a model its ids."""
    if isinstance(subject, Generator | Translator):
        if not isinstance(given, str):
            raise InputError('give the model one text to read, such as "Ein Hund"')
        return subject.model, reading_of(subject, given)
    if not isinstance(subject, LanguageModel | Transformer):
        wanted = "a Transformer, a LanguageModel, or what mt.load returns"
        raise InputError(f"give {wanted}, not {type(subject).__name__}")
    if given is None:
        raise InputError("give the model its ids, and as labels a function from an id to text")
    if not (labels is None or callable(labels)):
        pair = f"{AS_A_PAIR}; " if isinstance(subject, Transformer) else ""
        raise InputError(f"{pair}{AS_A_FUNCTION}, not {type(labels).__name__}; {DECODING}")
    return subject, reading_of_ids(subject, given, labels)


def reading_of(loaded: Generator | Translator, text: str) -> Reading:
    if len(text) > LONGEST_TEXT:
        raise InputError(f"the text must have 1 to {MOST_TOKENS} tokens; give a shorter one")
    if isinstance(loaded, Translator):
        return translating(loaded, text)
    ids = drawable(loaded.encode([text], "text")[0], loaded.model.config.max_positions)

    labels = {"read": labels_in(loaded.tokenizer, ids)}
    return Reading(([ids],), labels, functools.partial(label_of, loaded.tokenizer))


def reading_of_ids(model: Any, ids: Any, text_of: Any = None) -> Reading:
    """`ids` are what the model is called with, for one text."""
    sides = ["source", "read"] if isinstance(model, Transformer) else ["read"]
    given = [ids] if len(sides) == 1 else ids
    if not isinstance(given, list | tuple) or len(given) != len(sides):
        raise InputError(AS_A_PAIR)
    rows = [as_ids(x[0] if np.shape(raw(x))[:-1] == (1,) else x, "a text") for x in given]

    def label(token: int) -> str:
        try:
            return spelt(str(text_of(token) if text_of else token))
        except Exception as error:
            cause = f"labels({token}) raised {error!r}"
            raise InputError(f"{AS_A_FUNCTION}, but {cause}; {DECODING}") from error

    limit = model.config.max_positions
    labels = {side: [*map(label, drawable(x, limit))] for side, x in zip(sides, rows, strict=True)}
    return Reading(tuple([x] for x in rows), labels, label)


def drawable(ids: list[int], context: int = MOST_TOKENS) -> list[int]:
    most = min(MOST_TOKENS, context)
    if not 0 < len(ids) <= most:
        advice = "; give a shorter one" if ids else ""
        raise InputError(f"the text must have 1 to {most} tokens, and has {len(ids)}{advice}")
    return ids


def translating(translator: Translator, text: str) -> Reading:
    model, tokenizer, search = translator.model, translator.tokenizer, Search(beam=1)
    limit = model.config.max_positions - 1 if model.positions else MOST_TOKENS
    source = drawable(tokenizer.encode(text := clean(text)), limit)

    def shown(piece: str) -> str:
        return spelt(piece.replace("▁", " ") if isinstance(tokenizer, Subwords) else piece)

    def pieces(ids: list[int]) -> list[str]:
        return list(map(shown, tokenizer.pieces(ids)))

    ((output, _),) = search_tokens(model, [source], search, None)[0]
    has_ended = len(output) < search.limits(model, len(source))
    written = [*output, END] if has_ended else list(output)
    written = written[: min(MOST_TOKENS + 1, model.config.max_positions)]
    read = [START, *written[:-1]]
    typed = zip(map(shown, tokenizer.split(text)), source, strict=True)
    given = [x + pieces([UNKNOWN])[0] if token == UNKNOWN else x for x, token in typed]
    given += pieces([END])
    labels = {"source": given, "read": pieces(read), "written": pieces(written)}
    inputs = [[*source, END]], [read]
    return Reading(inputs, labels, lambda x: pieces([x])[0], written, written[-1] != END)
