"""A language model's tokenizers. Text comes back from them exactly, with its spaces and lines."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..support.errors import InputError, rephrased, require
from .encoding import Encoder

BYTE = re.compile("<0x[0-9A-F]{2}>")  # how a byte-fallback tokenizer spells what has no piece
WORD_END = re.compile(r"\b(?=\W)")
LONG_RUN = re.compile(r"(\S{256}|\s{256})")  # learning takes the square of a word's length
STRETCH, OVERLAP = 1 << 16, 256  # characters; the library takes about 200 bytes for each


class Characters(Encoder):
    """One token for each character. `saved` is the list of them, in JSON."""

    kind, adds_start, is_ours = "characters", False, True
    ends: tuple[int, ...] = ()

    def __init__(self, saved: bytes) -> None:
        self.saved, self.characters = saved, json.loads(saved)
        self.ids = {character: i for i, character in enumerate(self.characters)}
        self.size, self.start = len(self.ids), self.ids.get("\n", 0)
        self.kept: dict[str, Any] = {}

    @classmethod
    def learn(cls, text: str) -> "Characters":
        if len(characters := sorted(set(text))) < 2:
            raise InputError("the text must have at least two different characters")
        return cls(json.dumps(characters).encode())

    def encode_one(self, text: str) -> list[int]:
        try:
            return [self.ids[character] for character in text]
        except KeyError as error:
            unseen = f"{error.args[0]!r} (U+{ord(error.args[0]):04X})"
            raise InputError(f"the model never saw the character {unseen}") from None

    encode_alone = encode_one

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.characters[i] for i in self.checked(ids))

    def to_json(self) -> str:
        """The same tokenizer, as a tokenizer.json."""
        split = {"pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated", "invert": False}
        model = {"type": "WordLevel", "vocab": self.ids, "unk_token": "<unk>"}
        parts = {"pre_tokenizer": {"type": "Split", **split}, "decoder": {"type": "Fuse"}}
        return json.dumps({"version": "1.0", "added_tokens": [], **parts, "model": model})


class Pieces(Encoder):
    """A tokenizer.json: a published model's, or a BPE over bytes that we learn.

    `saved` is JSON with its text, the token that starts a text, and those that end one. A
    published model's also has `kept`: by file, its ids, special tokens and chat template.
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
        self.kept: dict[str, Any] = content.get("kept", {})
        self.is_ours = self.start is None and not (self.ends or self.kept or self.model.normalizer)
        self.falls_back = "ByteFallback" in repr(self.model.decoder)

        added = self.encode("")  # whatever it puts before or after every text
        probe = self.model.encode(self.decode(added))
        self.adds_start = probe.sequence_ids[:1] == [None]  # its first token is not from the text
        if self.adds_start:
            self.start = added[0]
        elif self.start is None or not 0 <= self.start < self.size:
            newlines = map(self.model.token_to_id, ["Ċ", "\n", "<0x0A>"])
            self.start = next((x for x in newlines if x is not None), 0)

    @classmethod
    def of(
        cls, text: str, start: int | None = None, ends: Sequence[int] = (), **more: Any
    ) -> "Pieces":
        content = {"tokenizer": text, "start": start, "ends": list(ends), **more}
        return cls(json.dumps(content).encode())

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
        lines = text.splitlines(True)
        model.train_from_iterator((x for line in lines for x in LONG_RUN.split(line)), trainer)
        return cls.of(model.to_str())

    def encode_one(self, text: str, adds_tokens: bool = True) -> list[int]:
        """A long text goes in stretches. Each is read behind the end of the one before."""
        ids, start = [], 0
        for stop in self.cuts(text) if len(text) > STRETCH else ():
            before = text[max(start - OVERLAP, 0) : start]
            ids += self.at_once(before + text[start:stop])[len(self.at_once(before)) :]
            start = stop
        if not start:
            return self.at_once(text, adds_tokens)
        around = self.model.encode(text[:OVERLAP], add_special_tokens=adds_tokens)
        first = sum(1 for _ in itertools.takewhile(lambda x: x is None, around.sequence_ids))
        added = self.at_once("", adds_tokens)
        return added[:first] + ids + added[first:]

    def cuts(self, text: str) -> Iterator[int]:
        """Ends of words where the next characters change no earlier token, and the text's end."""
        for place in range(STRETCH, len(text), STRETCH):
            if found := WORD_END.search(text, place, place + STRETCH // 2):
                start, stop = found.start() - OVERLAP, found.start()
                ids = self.at_once(text[start:stop])
                if self.at_once(text[start : stop + OVERLAP])[: len(ids)] == ids:
                    yield stop
        yield len(text)

    def at_once(self, text: str, adds_tokens: bool = False) -> list[int]:
        try:
            return list(self.model.encode(text, add_special_tokens=adds_tokens).ids)
        except Exception as error:
            unknown = next((c for c in text if self.model.token_to_id(c) is None), "")
            raise InputError(f"the tokenizer cannot read {unknown!r} ({error})") from error

    def encode_alone(self, text: str) -> list[int]:
        """Without whatever the tokenizer puts around every text."""
        return self.encode_one(text, adds_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        ids = [int(x) for x in ids]  # a model's vocabulary may be padded past its tokenizer's
        if not self.falls_back:
            return str(self.model.decode(ids, skip_special_tokens=False))
        tokens = filter(None, map(self.model.id_to_token, ids))
        return str(self.model.decoder.decode(list(with_whole_characters(tokens))))

    def to_json(self) -> str:
        return str(self.model.to_str())


def with_whole_characters(tokens: Iterable[str]) -> Iterator[str]:
    """Mends each run of bytes, since for one bad byte the library would replace the whole run."""
    for are_bytes, run in itertools.groupby(tokens, lambda token: bool(BYTE.fullmatch(token))):
        if are_bytes:
            text = bytes(int(token[1:-1], 16) for token in run).decode(errors="replace")
            yield from (f"<0x{byte:02X}>" for byte in text.encode())
        else:
            yield from run


class Missing:
    """Stands in where a published folder has no tokenizer.json. The model alone still works."""

    def __init__(self, path: Any, kept: dict[str, Any]) -> None:
        self.path, self.kept = path, kept

    def __getattr__(self, name: str) -> Any:
        raise InputError(f"{self.path} is missing")


ExactTokenizer = Characters | Pieces
