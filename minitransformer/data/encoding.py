"""What every tokenizer takes: one text or a list of them, and ids in any kind of sequence."""

from collections.abc import Iterable
from typing import Any, overload

from ..support.errors import InputError
from .text import valid


class Encoder:
    size: int

    @overload
    def encode(self, texts: str) -> list[int]: ...  # type: ignore[overload-overlap]
    @overload
    def encode(self, texts: Iterable[str]) -> list[list[int]]: ...
    def encode(self, texts: Any) -> Any:
        """The ids of one text, or a list of ids for each of several."""
        if isinstance(texts, str):
            return self.encode_one(valid(texts))
        return [self.encode_one(valid(text)) for text in texts]

    def encode_one(self, text: str) -> list[int]:
        raise NotImplementedError

    def checked(self, ids: Iterable[Any]) -> list[int]:
        numbers = [int(x) for x in ids]
        if outside := [x for x in numbers if not 0 <= x < self.size]:
            raise InputError(f"the id {outside[0]} is outside the vocabulary of {self.size}")
        return numbers
