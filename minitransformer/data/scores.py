"""Scores for translations. BLEU and chrF are sacreBLEU's."""

from typing import Any

import numpy as np

from ..support.errors import require

TOKENIZERS = ("13a", "intl", "zh", "char", "none")
RESAMPLES, SEED = 1000, 12345  # as sacreBLEU has them
CHUNK = 200  # sentences whose n-grams are counted at one time


def bleu(tokenize: str) -> Any:
    """`tokenize="none"` scores text that is already tokenised."""
    # `force` silences sacreBLEU's advice about tokenised text, which names an option of its own.
    return require("sacrebleu", "text").BLEU(tokenize=tokenize, force=True)


def statistics(metric: Any, outputs: list[str], references: list[list[Any]]) -> np.ndarray:
    """A row of counts for each sentence. `corpus_score` would hold every n-gram at once."""
    rows, sizes = [], set()
    for part in (slice(start, start + CHUNK) for start in range(0, len(outputs), CHUNK)):
        counts = metric._extract_corpus_statistics(outputs[part], [x[part] for x in references])
        rows.append(np.array(counts))
        sizes.add(metric.num_refs)
    metric.num_refs = sizes.pop() if len(sizes) == 1 else -1  # for its signature
    return np.concatenate(rows)


def score_of(metric: Any, rows: np.ndarray) -> Any:
    return metric._compute_score_from_stats(rows.sum(axis=0).tolist())


def interval(metric: Any, rows: np.ndarray) -> str:
    """How far the score would move on another test set of this size, by resampling."""
    rng = np.random.default_rng(SEED)
    scores = [score_of(metric, rng.choice(rows, len(rows))).score for _ in range(RESAMPLES)]
    mean, half = require("sacrebleu.significance", "text").estimate_ci(np.array(scores))
    return f"95% confidence interval: {mean:.2f} ± {half:.2f} (bootstrap, {RESAMPLES} resamples)"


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
