"""Byte-pair encoding, on the bytes of UTF-8."""

import re
from collections import Counter, defaultdict
from itertools import pairwise

WORD = re.compile(r" ?\w+| ?[^\w\s]+|\s+")

Pair = tuple[int, int]


def merged(tokens: list[int], pair: Pair, new: int) -> list[int]:
    result: list[int] = []
    for token in tokens:
        if result and (result[-1], token) == pair:
            result[-1] = new
        else:
            result.append(token)
    return result


def learn(text: str, count: int) -> list[Pair]:
    uses = Counter(WORD.findall(text))
    spelling: dict[str, list[int]] = {word: [] for word in uses}
    counts: Counter[Pair] = Counter()
    holders: dict[Pair, set[str]] = defaultdict(set)  # so that a merge visits only its own words

    def respell(word: str, tokens: list[int]) -> None:
        for pair in pairwise(spelling[word]):
            counts[pair] -= uses[word]
        for pair in pairwise(tokens):
            counts[pair] += uses[word]
            holders[pair].add(word)
        spelling[word] = tokens

    for word in uses:
        respell(word, list(word.encode()))
    merges: list[Pair] = []
    while len(merges) < count and (most := max(counts.values(), default=0)):
        best = min(pair for pair, times in counts.items() if times == most)
        for word in holders.pop(best):
            respell(word, merged(spelling[word], best, 256 + len(merges)))
        merges.append(best)
    return merges


def encode(text: str, merges: list[Pair]) -> list[int]:
    made = {pair: 256 + i for i, pair in enumerate(merges)}

    def spell(word: str) -> list[int]:
        tokens = list(word.encode())
        while present := [pair for pair in pairwise(tokens) if pair in made]:
            earliest = min(present, key=lambda pair: made[pair])
            tokens = merged(tokens, earliest, made[earliest])
        return tokens

    words = WORD.findall(text)
    spelling = {word: spell(word) for word in set(words)}
    return [token for word in words for token in spelling[word]]


def decode(ids: list[int], merges: list[Pair]) -> str:
    pieces = [bytes([byte]) for byte in range(256)]
    for left, right in merges:
        pieces.append(pieces[left] + pieces[right])
    return b"".join(pieces[token] for token in ids).decode(errors="replace")
