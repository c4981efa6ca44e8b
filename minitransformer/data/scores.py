"""Scores for translations. BLEU and chrF are sacreBLEU's."""

from typing import Any

from ..support.errors import require

TOKENIZERS = ("13a", "intl", "zh", "char", "none")


def bleu(tokenize: str) -> Any:
    """`tokenize="none"` scores text that is already tokenised."""
    # `force` silences sacreBLEU's advice about tokenised text, which names an option of its own.
    return require("sacrebleu", "text").BLEU(tokenize=tokenize, force=True)


def note_if_tokenised(references: list[str], tokenize: str, flag: str, note: Any) -> None:
    ends = sum(line.endswith(" .") for line in references)
    if tokenize != "none" and ends >= min(100, max(len(references) / 2, 1)):
        note(f"the references look tokenised already; to score them as they are, use {flag} none")


def chrf() -> Any:
    return require("sacrebleu", "text").CHRF()


def exact_matches(outputs: list[Any], references: list[Any]) -> int:
    return sum(a == b for a, b in zip(outputs, references, strict=True))
