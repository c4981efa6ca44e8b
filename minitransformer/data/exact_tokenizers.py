"""A language model's tokenizers. Text comes back from them exactly, with its spaces and lines."""

import json
from collections.abc import Sequence
from typing import Any

from ..support.errors import InputError, rephrased, require
from .text import valid


class Characters:
    """One token for each character. `saved` is the list of them, in JSON."""

    kind, ends = "characters", ()

    def __init__(self, saved: bytes) -> None:
        self.saved, self.characters = saved, json.loads(saved)
        self.ids = {character: i for i, character in enumerate(self.characters)}
        self.size, self.start = len(self.ids), self.ids.get("\n", 0)

    @classmethod
    def learn(cls, text: str) -> "Characters":
        if len(characters := sorted(set(text))) < 2:
            raise InputError("the text must have at least two different characters")
        return cls(json.dumps(characters).encode())

    def encode(self, texts: list[str]) -> list[list[int]]:
        try:
            return [[self.ids[character] for character in valid(text)] for text in texts]
        except KeyError as error:
            unseen = f"{error.args[0]!r} (U+{ord(error.args[0]):04X})"
            raise InputError(f"the model never saw the character {unseen}") from None

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.characters[i] for i in ids)

    def to_json(self) -> str:
        """The same tokenizer, as a tokenizer.json."""
        split = {"pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False}
        model = {"type": "WordLevel", "vocab": self.ids, "unk_token": "<unk>"}
        parts = {"pre_tokenizer": {"type": "Split", **split}, "decoder": {"type": "Fuse"}}
        return json.dumps({"version": "1.0", "added_tokens": [], **parts, "model": model})


class Pieces:
    """A tokenizer.json: a published model's, or a BPE over bytes that we learn.

    `saved` is JSON with its text, the token that starts a text, and those that end one.
    """

    kind = "tokenizers"

    def __init__(self, saved: bytes) -> None:
        self.saved, content = saved, json.loads(saved)
        # The library raises no narrower kind.
        with rephrased(Exception, before="tokenizer.json cannot be read: "):
            self.model = require("tokenizers", "hub").Tokenizer.from_str(content["tokenizer"])
        self.model.no_truncation()
        self.model.no_padding()
        self.size: int = self.model.get_vocab_size()
        self.ends, self.start = tuple(content["ends"]), content["start"]
        if self.start is None or self.start >= self.size:  # then start from a newline
            self.start = self.model.token_to_id("Ċ") or self.model.token_to_id("\n") or 0

    @classmethod
    def of(cls, text: str, start: int | None = None, ends: Sequence[int] = ()) -> "Pieces":
        return cls(json.dumps({"tokenizer": text, "start": start, "ends": list(ends)}).encode())

    @classmethod
    def learn(cls, text: str, size: int) -> "Pieces":
        if size < 256:
            raise InputError(f"vocab_size must be at least 256, one for each byte, not {size}")
        lib = require("tokenizers", "text")
        model, as_bytes = lib.Tokenizer(lib.models.BPE()), lib.pre_tokenizers.ByteLevel
        model.pre_tokenizer = as_bytes(add_prefix_space=False)
        model.decoder = lib.decoders.ByteLevel()
        options = {"vocab_size": size, "initial_alphabet": as_bytes.alphabet()}
        trainer = lib.trainers.BpeTrainer(**options, show_progress=False)
        model.train_from_iterator(text.splitlines(True), trainer)
        return cls.of(model.to_str())

    def encode(self, texts: list[str]) -> list[list[int]]:
        texts = [valid(text) for text in texts]
        try:
            return [self.model.encode(text).ids for text in texts]
        except Exception as error:
            unknown = next((c for c in "".join(texts) if self.model.token_to_id(c) is None), "")
            raise InputError(f"the tokenizer cannot read {unknown!r} ({error})") from error

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.model.decode(list(ids), skip_special_tokens=False))

    def to_json(self) -> str:
        return str(self.model.to_str())


class Missing:
    """Stands in where a published folder has no tokenizer.json. The model alone still works."""

    def __init__(self, path: Any) -> None:
        self.path = path

    def __getattr__(self, name: str) -> Any:
        raise InputError(f"{self.path} is missing")


ExactTokenizer = Characters | Pieces
