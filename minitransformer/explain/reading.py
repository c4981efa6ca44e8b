"""What a model reads and writes for one text, with a label for each token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..data.text import clean
from ..inference.generator import Generator
from ..inference.translator import Search, Translator, encode_lines, search_tokens
from ..support.errors import InputError
from ..support.tokens import END, START

KINDS = {
    "encoder": "encoder self-attention",
    "decoder": "decoder self-attention",
    "cross": "decoder attending to the source",
}
MOST_TOKENS = 64  # a side; past that, the labels cannot be read
LONGEST_TEXT = 256 * MOST_TOKENS  # characters; a longer text is refused before it is tokenised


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


def reading_of(loaded: Generator | Translator, text: str) -> Reading:
    if len(text) > LONGEST_TEXT:
        raise InputError(f"the text must have 1 to {MOST_TOKENS} tokens; give a shorter one")
    if isinstance(loaded, Translator):
        return translating(loaded, text)
    ids = drawable(loaded.encode([text], "text")[0], loaded.model.config.max_positions)

    def label(token: int) -> str:
        return loaded.text_after(ids[:1], [token]) or loaded.tokenizer.decode([token])

    first = loaded.tokenizer.decode(ids[:1])
    return Reading(([ids],), {"read": [first, *map(label, ids[1:])]}, label)


def drawable(ids: list[int], context: int = MOST_TOKENS) -> list[int]:
    most = min(MOST_TOKENS, context)
    if not 0 < len(ids) <= most:
        advice = "; give a shorter one" if ids else ""
        raise InputError(f"the text must have 1 to {most} tokens, and has {len(ids)}{advice}")
    return ids


def translating(translator: Translator, text: str) -> Reading:
    model, pieces, search = translator.model, translator.tokenizer.pieces, Search(beam=1)
    source = drawable(next(encode_lines(translator, [text], search)))
    ((output, _),) = search_tokens(model, [source], search, None)[0]
    has_ended = len(output) < search.limits(model, len(source))
    written = [*output, END] if has_ended else list(output)
    written = written[: min(MOST_TOKENS + 1, model.config.max_positions)]
    read = [START, *written[:-1]]
    given = translator.tokenizer.split(clean(text)) + pieces([END])
    labels = {"source": given, "read": pieces(read), "written": pieces(written)}
    inputs = [[*source, END]], [read]
    return Reading(inputs, labels, lambda x: pieces([x])[0], written, written[-1] != END)
