"""Judging weights on the validation set: which are best, and when to stop."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .. import scores, workers
from ..autograd.tensor import no_grad
from ..data.dataset import Dataset
from ..data.tokenizers import Digits
from ..translator import Translator
from .folder import Run, Weights, build_model


class Result(NamedTuple):
    step: int
    loss: float
    score: float  # BLEU, or for the copy task the percentage of exact matches

    @property
    def merit(self) -> tuple[float, float]:
        """Higher is better. The loss decides while BLEU is still 0."""
        return self.score, -self.loss


def score_name(run: Run) -> str:
    return "exact" if run.tokenizer == Digits.kind else "bleu"


def validate(weights: Weights, step: int, run: Run, data: Dataset, device: str) -> Result:
    """The loss, and the score of greedy decoding. Both in float32, with dropout off."""
    model, settings = build_model(run.model, weights, device), run.training

    def summed_loss(rows: np.ndarray) -> float:
        batch = data.valid.batch(rows)
        loss = model.loss(batch.src, batch.inputs, batch.targets, settings.smoothing)
        return float(loss) * batch.tokens

    size = max(1, settings.batch_tokens // (settings.split or 1))  # no more memory than a step
    with no_grad(), np.errstate(all="ignore"):
        with workers.threads(settings.workers or 1) as map_in_threads:
            total = sum(map_in_threads(summed_loss, data.valid.epoch([0], size)))
        sources, references = map(list, zip(*data.valid_pairs, strict=True))
        outputs = Translator(model, data.tokenizer).translate(
            sources,
            beam=1,
            batch_tokens=size,
            max_tokens=settings.max_length,
            workers=settings.workers,
        )
    if score_name(run) == "exact":
        score = 100 * scores.exact_matches(outputs, references) / len(outputs)
    else:
        score = scores.bleu(settings.bleu_tokenize).corpus_score(outputs, [references]).score
    return Result(step, total / int(data.valid.tgt.lengths.sum()), score)


def best_of(history: list[Result]) -> Result:
    return max(history, key=lambda result: result.merit)


def out_of_patience(history: list[Result], patience: int) -> bool:
    """Whether the last `patience` validations bettered neither the score nor the loss."""
    if not patience or len(history) <= patience:
        return False
    latest_gain = max(best_of(history).step, min(history, key=lambda result: result.loss).step)
    return latest_gain < history[-patience].step


def average(snapshots: Iterable[Weights]) -> Weights:
    total: Weights = {}
    count = 0
    for weights in snapshots:
        count += 1
        for name, array in weights.items():
            total[name] = total[name] + array if name in total else array
    return {name: array / count for name, array in total.items()}
