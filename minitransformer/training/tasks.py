"""A task supplies batches, a loss and validation scores. The loop knows no more than that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from ..autograd.tensor import Tensor
from ..data import answers, batches, chat, scores
from ..data.dataset import Dataset
from ..data.running_text import RunningText, Windows, cover, windows_at
from ..data.tokenizers import Subwords
from ..runs.generation import generate
from ..runs.settings import Settings
from ..runs.translator import Translator
from ..support import workers


class Batch(Protocol):
    @property
    def tokens(self) -> int:
        """How many tokens the loss is a mean over."""

    def split(self, parts: int) -> Sequence["Batch"]:
        """Up to `parts` micro-batches."""


class Task(Protocol):
    name: ClassVar[str]  # as config.json has it
    settings: Settings
    select: str  # the validation score that chooses the model; "" if there is no validation

    @property
    def data(self) -> Any:
        """With a `tokenizer`, a `digest` of the text, and the length of the `longest` input."""

    def epoch(self, number: int) -> Sequence[Any]:
        """What `batch` needs to make each batch. Every epoch has as many, and can be made again."""

    def batch(self, rows: Any) -> Batch: ...

    def loss(self, model: Any, batch: Any) -> Tensor: ...

    def validate(self, model: Any) -> dict[str, float]:
        """The "loss", and any scores from 0 to 100. Dropout and the graph are off."""


def mean_loss(task: Task, model: Any, batches: Sequence[Batch], threads: int) -> float:
    """The mean for each token, and not for each batch or sentence."""
    with workers.threads(threads) as pool:
        sums = pool.map(lambda batch: float(task.loss(model, batch)) * batch.tokens, batches)
    return float(sum(sums) / sum(batch.tokens for batch in batches))


@dataclass
class Translation:
    """Scored by the BLEU of greedy decoding, or by its percentage of exact matches."""

    name: ClassVar[str] = "translation"
    data: Dataset
    settings: Settings
    select: str = "bleu"

    def epoch(self, number: int) -> list[np.ndarray]:
        s = self.settings
        return self.data.train.epoch([s.seed, 0, number, 1], s.batch_tokens, s.batch_sentences)

    def batch(self, rows: np.ndarray) -> batches.Batch:
        return self.data.train.batch(rows)

    def loss(self, model: Any, batch: batches.Batch) -> Tensor:
        src, inputs, s = batch.src, batch.inputs, self.settings
        if s.word_dropout and model.training:
            src, inputs = (batches.drop_words(ids, s.word_dropout) for ids in (src, inputs))
        return model.loss(src, inputs, batch.targets, s.smoothing)

    def validate(self, model: Any) -> dict[str, float]:
        s, valid = self.settings, self.data.valid
        size = max(1, s.batch_tokens // (s.split or 1))  # no more memory than a step
        loss = mean_loss(self, model, [*map(valid.batch, valid.epoch([0], size))], s.workers or 1)
        sources, references = map(list, zip(*self.data.valid_pairs, strict=True))
        outputs = Translator(model, self.data.tokenizer, note=lambda _: None).translate(
            sources, beam=1, batch_tokens=size, max_tokens=s.max_length, workers=s.workers
        )
        found = {"loss": loss}
        if self.select == "bleu" or isinstance(self.data.tokenizer, Subwords):  # it needs an extra
            found["bleu"] = scores.bleu(s.bleu_tokenize).corpus_score(outputs, [references]).score
        if self.select == "exact":
            found["exact"] = 100 * scores.exact_matches(outputs, references) / len(outputs)
        return found


@dataclass
class Copy(Translation):
    """Translation from digits to digits."""

    name: ClassVar[str] = "copy"
    select: str = "exact"


@dataclass
class Language:
    """Predict each next token of a running text. The loss is the only score."""

    name: ClassVar[str] = "language"
    data: RunningText
    settings: Settings
    select: str = "loss"

    @property
    def windows(self) -> int:
        s = self.settings
        return s.batch_sentences or max(1, s.batch_tokens // self.data.longest)

    def epoch(self, number: int) -> list[np.ndarray]:
        return self.data.epoch([self.settings.seed, 0, number, 1], self.windows)

    def batch(self, rows: np.ndarray) -> Windows:
        return windows_at(self.data.train, rows, self.data.longest)

    def loss(self, model: Any, batch: Windows) -> Tensor:
        smoothing = self.settings.smoothing * model.training  # so that validation gives perplexity
        return model.loss(batch.ids[:, :-1], batch.ids[:, 1:], smoothing)

    def validate(self, model: Any) -> dict[str, float]:
        s = self.settings
        batches = cover(self.data.valid, self.data.context, max(1, self.windows // (s.split or 1)))
        return {"loss": mean_loss(self, model, batches, s.workers or 1)}


@dataclass
class Answers:
    """A language model learns the answer to each prompt."""

    name: ClassVar[str] = "answers"
    data: answers.Exchanges
    settings: Settings
    select: str = "loss"

    def epoch(self, number: int) -> list[np.ndarray]:
        s, seed = self.settings, [self.settings.seed, 0, number, 1]
        return answers.epoch(self.data.train, seed, s.batch_tokens, s.batch_sentences)

    def batch(self, rows: np.ndarray) -> answers.Batch:
        return answers.Batch([self.data.train[row] for row in rows])

    def loss(self, model: Any, batch: answers.Batch) -> Tensor:
        (ids, is_answer), smoothing = batch.arrays(), self.settings.smoothing * model.training
        return model.loss(ids[:, :-1], ids[:, 1:], smoothing, counted=is_answer[:, 1:])

    def validate(self, model: Any) -> dict[str, float]:
        s, valid, tokenizer = self.settings, self.data.valid, self.data.tokenizer
        groups = answers.epoch(valid, [0], max(1, s.batch_tokens // (s.split or 1)), None)
        parts = [answers.Batch([valid[row] for row in rows]) for rows in groups]
        found = {"loss": mean_loss(self, model, parts, s.workers or 1)}
        if self.select == "exact":
            prompts, longest = [x for x, _ in valid], max(len(answer) for _, answer in valid)
            ends = chat.ends_of(tokenizer) if s.chat else tokenizer.ends
            written = generate(model, prompts, longest, temperature=0, end=ends)
            texts = ([*map(tokenizer.decode, x)] for x in (written, [a[:-1] for _, a in valid]))
            found["exact"] = 100 * scores.exact_matches(*texts) / len(valid)
        return found
