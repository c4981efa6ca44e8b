"""The four special token ids of a translator, and what a search must know of any model's."""

from typing import Any, NamedTuple

PAD, START, END, UNKNOWN = range(4)


class Special(NamedTuple):
    start: Any = START  # the first token that the decoder is fed: one for all, or one for each row
    end: int = END
    never: tuple[int, ...] = (PAD, START)  # are never an output


TRANSLATOR = Special()
