"""A token as a label. Different tokens look different, and nothing in one is invisible."""

import re
import unicodedata
from typing import Any

from ..data.exact_tokenizers import BYTE, Characters
from ..data.text import printable

# How a byte-level tokenizer spells each byte: as itself if that shows, or else from U+0100 on.
SHOWING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTES = {chr(x): x for x in SHOWING}
BYTES |= {chr(0x100 + i): x for i, x in enumerate(sorted(set(range(256)) - set(SHOWING)))}
STRAY = "\udc80-\udcff"  # how Python keeps bytes that form no character


def spelt(text: str) -> str:
    def character(c: str) -> str:
        if c in " \\" or ord(c) < 0x20:
            return {" ": "␣", "\\": "\\\\"}.get(c, printable(c))
        is_mark = unicodedata.category(c) == "Mn" and (text[0] == c or c >= "\ufe00")
        return f"⟨U+{ord(c):04X}⟩" if c in "␣▁∅" or is_mark or not c.isprintable() else c

    return "".join(map(character, text)) or "∅"


def in_hex(data: bytes) -> str:
    return f"⟨{data.hex(' ').upper()}⟩"


def bytes_of(tokenizer: Any, token: int) -> bytes:
    if isinstance(tokenizer, Characters):
        return str(tokenizer.decode([token])).encode()
    piece = tokenizer.model.id_to_token(token) or f"⟨id {token}⟩"
    if tokenizer.falls_back and BYTE.fullmatch(piece):
        return bytes([int(piece[1:-1], 16)])
    if "ByteLevel" in repr(tokenizer.model.decoder) and set(piece) <= BYTES.keys():
        return bytes(map(BYTES.__getitem__, piece))
    return str(piece.replace("▁", " ") if "▁" in repr(tokenizer.model.decoder) else piece).encode()


def label_of(tokenizer: Any, token: int) -> str:
    """Bytes that are only a part of a character show in hexadecimal."""
    data, falls_back = bytes_of(tokenizer, token), getattr(tokenizer, "falls_back", False)
    if falls_back and BYTE.fullmatch(tokenizer.model.id_to_token(token) or ""):
        return in_hex(data)
    runs = re.findall(f"([{STRAY}]+)|([^{STRAY}]+)", data.decode(errors="surrogateescape"))
    shown = (in_hex(x.encode(errors="surrogateescape")) if x else spelt(text) for x, text in runs)
    return "".join(shown) or "∅"


def labels_in(tokenizer: Any, ids: list[int]) -> list[str]:
    """In a text, a part of a character also says which character it helps to make."""
    pieces = [bytes_of(tokenizer, token) for token in ids]
    owners = [i for i, piece in enumerate(pieces) for _ in piece]  # of each byte
    made, place = [""] * len(ids), 0
    for c in b"".join(pieces).decode(errors="surrogateescape"):
        size = len(c.encode(errors="surrogateescape"))
        tokens, place = set(owners[place : place + size]), place + size
        for i in tokens if len(tokens) > 1 else ():
            made[i] += spelt(c)
    return [label_of(tokenizer, x) + (c and f" of {c}") for x, c in zip(ids, made, strict=True)]


def reads_leftward(text: str) -> bool:
    """By its first letter, as a browser decides."""
    directions = (x for x in map(unicodedata.bidirectional, text) if x in ("L", "R", "AL"))
    return next(directions, "L") != "L"
