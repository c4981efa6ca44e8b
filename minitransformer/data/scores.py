"""Scores for translations. BLEU and chrF are sacreBLEU's."""

import json
from typing import Any

from ..support.errors import require

TOKENIZERS = ("13a", "intl", "zh", "char", "none")
MOST_DRAWS = 10**7  # sacreBLEU holds all the resampled sentences at once, at 48 bytes each


def bleu(tokenize: str) -> Any:
    """`tokenize="none"` scores text that is already tokenised."""
    # `force` silences sacreBLEU's advice about tokenised text, which names an option of its own.
    return require("sacrebleu", "text").BLEU(tokenize=tokenize, force=True)


def interval(outputs: list[str], references: list[list[Any]], tokenize: str) -> str:
    """How far BLEU would move on another test set of this size, by resampling its sentences."""
    resamples = min(1000, max(40, MOST_DRAWS // len(outputs)))
    score = bleu(tokenize).corpus_score(outputs, references, n_bootstrap=resamples)
    found = json.loads(score.format(signature="of:bleu", is_json=True))  # its one public form
    mean, half = found.get("confidence_mean", 0), found.get("confidence_var", 0)  # none at 0
    return f"95% confidence interval: {mean:.2f} ± {half:.2f} (bootstrap, {resamples} resamples)"


def note_if_tokenised(references: list[str], tokenize: str, flag: str, note: Any) -> None:
    ends = sum(line.endswith(" .") for line in references)
    if tokenize != "none" and ends >= min(100, max(len(references) / 2, 1)):
        note(f"the references look tokenised already; to score them as they are, use {flag} none")


def too_short_for_bleu(references: list[str], tokenize: str) -> bool:
    """BLEU counts runs of four words. Where few references have one, right answers may score 0."""
    words = bleu(tokenize).tokenizer
    return sum(len(words(line).split()) >= 4 for line in references) < len(references) / 4


def too_short_note(instead: str, flag: str) -> str:
    cause = "most references have under four words, which BLEU cannot score"
    return f"{cause}; {instead}. For text with no spaces, use {flag} char"


def exact_matches(outputs: list[Any], references: list[Any]) -> int:
    return sum(a == b for a, b in zip(outputs, references, strict=True))
