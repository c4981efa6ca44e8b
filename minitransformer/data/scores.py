"""Scores for translations. BLEU and chrF are sacreBLEU's."""

from typing import Any

from ..support.errors import require

TOKENIZERS = ("13a", "intl", "zh", "char", "none")


def bleu(tokenize: str) -> Any:
    """`tokenize="none"` scores text that is already tokenised."""
    # `force` silences sacreBLEU's warning about outputs that look tokenised.
    return require("sacrebleu", "text").BLEU(tokenize=tokenize, force=tokenize == "none")


def chrf() -> Any:
    return require("sacrebleu", "text").CHRF()


def exact_matches(outputs: list[Any], references: list[Any]) -> int:
    return sum(a == b for a, b in zip(outputs, references, strict=True))
