"""Text to token ids and back. None of these tokenizers adds the start or the end token."""

import io
import itertools
import json
from collections import Counter
from collections.abc import Sequence

from ..support.errors import InputError, require
from ..support.tokens import END, PAD, START, UNKNOWN
from .encoding import Encoder

# SentencePiece would not learn the characters of a literal "</s>" if that named a token.
SPECIAL_PIECES = ("⟨pad⟩", "⟨start⟩", "⟨end⟩", "⟨unknown⟩")
RESERVED = "▅"  # by SentencePiece, which also reads "▁" as a space
LONGEST_PIECE = 16  # characters


class Letters(Encoder):
    """One token for each character. `saved` is the list of them, in JSON."""

    kind = "letters"

    def __init__(self, saved: bytes) -> None:
        self.saved, self.tokens = saved, [*SPECIAL_PIECES, *json.loads(saved)]
        self.ids, self.size = {x: i for i, x in enumerate(self.tokens)}, len(self.tokens)

    @classmethod
    def learn(cls, lines: list[str]) -> "Letters":
        return cls(json.dumps(sorted(set().union(*lines))).encode())

    def encode_one(self, text: str) -> list[int]:
        return [self.ids.get(character, UNKNOWN) for character in text]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.pieces(self.checked(ids)))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self.tokens[i] for i in ids]

    def split(self, line: str) -> list[str]:
        return list(line)


class Digits(Letters):
    """The copy task's vocabulary: 0 to 9, written with spaces between them."""

    kind = "digits"

    def __init__(self) -> None:
        super().__init__(json.dumps(list("0123456789")).encode())
        self.saved = b""  # it needs no file

    def encode_one(self, text: str) -> list[int]:
        if other := set(text) - set("0123456789 "):
            raise InputError(f"a copy model reads only digits, not {min(other)!r}")
        return super().encode_one(text.replace(" ", ""))

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.pieces(self.checked(ids)))

    def split(self, line: str) -> list[str]:
        return list(line.replace(" ", ""))


class Subwords(Encoder):
    """A SentencePiece BPE, shared by both languages. `saved` is its model file."""

    kind = "sentencepiece"

    def __init__(self, saved: bytes) -> None:
        self.saved = saved
        self.model = require("sentencepiece", "text").SentencePieceProcessor(model_proto=saved)
        self.size: int = self.model.get_piece_size()

    @classmethod
    def learn(cls, lines: list[str], size: int) -> "Subwords":
        """At most `size` tokens: fewer if the text runs out of pairs to merge."""
        lines = [line.replace(RESERVED, " ") for line in lines]  # or the whole line is skipped
        counts = Counter(itertools.chain(" ", *lines))
        # Coverage is summed in float32, which reaches 1 before the rarest characters of a large
        # text. Required characters are counted first.
        least = counts.total() >> 22
        rare = sorted(c for c, n in counts.items() if n < least and c != " ")
        if size < (needed := len(counts) + len(SPECIAL_PIECES)):
            cause = f"the text has {len(counts)} different characters"
            raise InputError(f"{cause}, so vocab_size must be at least {needed}, not {size}")
        saved = io.BytesIO()
        ids = {"pad": PAD, "bos": START, "eos": END, "unk": UNKNOWN}
        require("sentencepiece", "text").SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=saved,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            **({"required_chars": "".join(rare)} if rare else {}),
            # The default, NFKC, would turn Chinese punctuation into ASCII and "½" into "1⁄2".
            normalization_rule_name="identity",
            max_sentencepiece_length=LONGEST_PIECE,
            max_sentence_length=1 << 30,
            num_threads=1,
            minloglevel=2,
            **{f"{name}_id": i for name, i in ids.items()},
            **{f"{name}_piece": SPECIAL_PIECES[i] for name, i in ids.items()},
        )
        return cls(saved.getvalue())

    def encode_one(self, text: str) -> list[int]:
        return list(self.model.encode(text))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.model.decode(self.checked(ids)))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self.model.id_to_piece(int(i)) for i in ids]

    def split(self, line: str) -> list[str]:
        """Each token of a line as it was typed, even one that is not in the vocabulary."""
        return list(self.model.encode(line, out_type=str))


Tokenizer = Letters | Subwords
