"""Project bpe, against a slow and plain encoder."""

import functools
import re
from collections import Counter
from itertools import pairwise
from typing import Any

from ..tools import call, checks, expect, expect_call, expect_true, trying
from .english import english

Merges = list[tuple[int, int]]

WORD = re.compile(r" ?\w+| ?[^\w\s]+|\s+")
MIXED = "Grüße, Größe! 東京 東京都 🙂🙂 x_1 = 10.0\r\n\t\x00 e\u0301e\u0301  \u00a0\ufeff ĀĀ Ā\n\n"
TIES = "take the commonest pair, and of those that tie, the smallest tuple of ints"


class Words:
    """A text's distinct words, in which token t is the character chr(t)."""

    def __init__(self, text: str) -> None:
        self.uses = Counter(WORD.findall(text))
        self.spellings = [word.encode().decode("latin-1") for word in self.uses]
        self.merges: Merges = []

    def apply(self, merges: Merges) -> "Words":
        for left, right in merges:
            old, new = chr(left) + chr(right), chr(256 + len(self.merges))
            self.spellings = [x.replace(old, new) for x in self.spellings]
            self.merges.append((left, right))
        return self

    def commonest(self) -> Merges:
        """The next merge, in a list that is empty if there is none."""
        counts: Counter[tuple[int, int]] = Counter()
        for spelling, uses in zip(self.spellings, self.uses.values(), strict=True):
            for pair in pairwise(map(ord, spelling)):
                counts[pair] += uses
        return [min(counts, key=lambda pair: (-counts[pair], pair))] if counts else []


@functools.cache
def learnt(text: str, count: int) -> Merges:
    words = Words(text)
    for _ in range(count):
        words.apply(words.commonest())
    return words.merges


def encoded(text: str, merges: Merges) -> list[int]:
    words = Words(text).apply(merges)
    spelling = dict(zip(words.uses, words.spellings, strict=True))
    return [ord(x) for word in WORD.findall(text) for x in spelling[word]]


@checks("bpe", "learn")
def the_merges(_: Any, bpe: Any) -> None:
    for text, count, hint in (
        ("low lower lowest", 3, TIES),
        ("zz yy ba ab", 6, TIES),
        ("ab ab ab cd ecd", 2, "a word counts as often as it occurs"),
        ("a, a, a.b  \n a", 4, "cut the text with the regular expression; no pair crosses a word"),
        ("bb aaa", 3, "overlapping pairs all count, and a merge goes from left to right"),
        ("aaaaaaa aaaa abababab", 9, "a merge changes the counts of its neighbours, and its own"),
        ("abcab", 50, "go on until no word has two tokens, and then stop"),
        ("", 2, "an empty text has no pairs"),
        ("aa", 0, "no merge is asked for"),
        (MIXED, 60, "work on the bytes of UTF-8, and leave the text as it is"),
        (english()[:4000], 150, TIES),
    ):
        yours, expected = list(call(bpe.learn, text, count)), learnt(text, count)
        what = f"learn({text[:60]!r}, {count})"
        for i, (pair, right) in enumerate(zip(yours, expected, strict=False)):
            expect(f"merge {i} of {what}", pair, right, hint)
        expect(f"the number of merges of {what}", len(yours), len(expected), hint)


def examples() -> list[tuple[str, Merges, str]]:
    order = "apply the merges in the order in which they were learnt, each from left to right"
    utf8 = "any text is a string of UTF-8 bytes, and all of it counts, white space too"
    one_word = "".join(filter(str.isalpha, english()[:600]))
    return [
        ("low slowest", learnt("low lower lowest", 3), order),
        ("abc abcbc", [(98, 99), (97, 98), (257, 99)], order),
        ("abc abcbc", [(97, 98), (98, 99)], f"these are other merges for the same text; {order}"),
        ("aaaaa aaa", [(97, 97), (256, 97), (256, 256)], order),
        ("a b. a.b", [(97, 32), (46, 98), (32, 98)], "no merge crosses the edge of a word"),
        *((x, [], utf8) for x in ("", "é", " a ")),
        (f"\ufeff{MIXED[::-1]} {MIXED}\U0010ffff\ufffd", learnt(MIXED, 25), utf8),
        (one_word, learnt(one_word, 200), f"this is one long word; {order}"),
        (english()[4000:6000], learnt(english()[:2000], 80), order),
    ]


@checks("bpe", "encode")
def the_tokens(_: Any, bpe: Any) -> None:
    for text, merges, hint in examples():
        expect_call(bpe.encode, [text, merges], encoded(text, merges), hint)
    growing: Merges = []
    for pair in learnt("abcd", 3):
        growing.append(pair)
        what, hint = trying(f"encode('abcd', {growing})"), "this list has grown since the last call"
        expect(what, bpe.encode("abcd", growing), encoded("abcd", growing), hint)
    for merges in ([(97, 98)], [(98, 99)]):
        hint = "the last call had the same text and as many merges, but other ones"
        expect_call(bpe.encode, ["abc", merges], encoded("abc", merges), hint)


@checks("bpe", "decode")
def the_text(_: Any, bpe: Any) -> None:
    hint = "join the bytes of all the tokens first, since a character may span several"
    for text, merges, _ in examples():
        expect_call(bpe.decode, [encoded(text, merges), merges], text, hint)
    hint = 'decode bytes that are not valid UTF-8 with errors="replace"'
    expect_call(bpe.decode, [[97, 255, 256], [(98, 195)]], "a\ufffdb\ufffd", hint)


def a_megabyte() -> str:
    return (english() + english().upper() + english().title())[:1_000_000]


@checks("bpe", "learn")
def learning_from_a_megabyte(_: Any, bpe: Any) -> None:
    what, text = trying("learn(1 MB of English, 500)"), a_megabyte()
    merges, words = [tuple(pair) for pair in bpe.learn(text, 500)], Words(text)
    expect(f"the number of merges of {what}", len(merges), 500, "there are pairs enough")
    for i in (*range(10), *range(19, 500, 20)):  # all of them would take as long as the student
        words.apply(merges[len(words.merges) : i])
        expect(f"merge {i} of {what}", merges[i], words.commonest()[0], f"use all the text; {TIES}")


@checks("bpe", "encode")
def encoding_a_megabyte(_: Any, bpe: Any) -> None:
    text, merges = a_megabyte(), learnt(english()[:4000], 500)
    trying("encode(1 MB of English, 500 merges)")
    expect_true(list(bpe.encode(text, [*merges])) == encoded(text, merges), "its tokens are wrong")


@checks("bpe", "decode")
def decoding_a_megabyte(_: Any, bpe: Any) -> None:
    ids = encoded(a_megabyte(), merges := learnt(english()[:4000], 500))
    trying("decode(the tokens of 1 MB of English, 500 merges)")
    expect_true(bpe.decode(ids, [*merges]) == a_megabyte(), "it does not give the text back")
