"""The tasks of the commands: translating, copying, continuing a text, and answering."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...autograd.tensor import Tensor
from ...data import answers, chat, scores
from ...data import batches as pair_batches
from ...data.dataset import Dataset
from ...data.running_text import RunningText, Windows, cover, windows_at
from ...data.tokenizers import Subwords
from ...decoding.scoring import log_probabilities
from ...inference.continuations import generate
from ...inference.translator import Translator
from ...nn.module import is_built_in
from ...runs.settings import Settings
from ...support import workers
from ...support.tokens import PAD
from ..tasks import Batch, Task


class TextTask(Task):
    """The task of a command."""

    unit = "tokens"
    data: Any  # with a `tokenizer`, a `digest` of the text, and the length of the `longest` input

    @property
    def tokenizer(self) -> Any:
        return self.data.tokenizer

    def epoch(self, number: int) -> Sequence[Any]:
        """What `batch` needs to make each batch. Every epoch has as many, and can be made again."""
        raise NotImplementedError

    def batch(self, rows: Any) -> Batch:
        raise NotImplementedError

    @functools.cached_property
    def per_epoch(self) -> int:
        return len(self.epoch(0))

    def batches(self, step: int) -> Iterator[Batch]:
        first, place = divmod(step - 1, self.per_epoch)
        epochs = itertools.chain.from_iterable(map(self.epoch, itertools.count(first)))
        return map(self.batch, itertools.islice(epochs, place, None))

    def size_of(self, batch: Batch) -> int:
        return batch.tokens

    def split(self, batch: Batch, parts: int) -> Sequence[Batch]:
        return batch.split(parts)

    @property
    def last_step(self) -> int:
        return self.settings.last_step(self.per_epoch)

    @property
    def valid_every(self) -> int:
        return self.settings.valid_every or self.per_epoch

    def __str__(self) -> str:
        return str(self.data)

    def metrics(self, step: int, size: int) -> dict[str, Any]:
        return {"epoch": round(step / self.per_epoch, 4), "tokens": size}

    def place(self, step: int) -> str:
        return f"step {step}, epoch {round(step / self.per_epoch, 4):g}"

    @property
    def if_diverged(self) -> str:
        rate = "--lr" if self.settings.lr else "--lr-factor"
        return f"in a new --out, with a lower {rate}, a longer --warmup or --clip-norm 1"

    @property
    def valid_tokens(self) -> int:
        """The size of a validation batch, which then takes no more memory than a step does."""
        return max(1, self.settings.batch_tokens // (self.settings.split or 1))

    def log_p(self, model: Any, batch: Any) -> np.ndarray:
        """Of each target token that counts."""
        ids, counts = batch.arrays()
        return log_probabilities(model, [ids[:, :-1]], ids[:, 1:])[counts[:, 1:]]

    def losses(self, model: Any, batches: Sequence[Batch], is_smoothed: bool) -> dict[str, float]:
        """The model's own loss, and the cross-entropy. Each is a mean over tokens."""

        def mean(total_of: Any) -> float:
            with workers.threads(self.settings.workers or 1) as pool:
                return float(sum(pool.map(total_of, batches)) / sum(x.tokens for x in batches))

        loss = cross_entropy = mean(lambda batch: self.loss(model, batch).item() * batch.tokens)
        if np.isfinite(loss) and (is_smoothed or not is_built_in(model)):
            cross_entropy = mean(lambda batch: -self.log_p(model, batch).sum(dtype=float))
        return {"loss": loss, "cross_entropy": cross_entropy}


@dataclass
class Translation(TextTask):
    """Scored by the BLEU of greedy decoding, or by its percentage of exact matches."""

    name: ClassVar[str] = "translation"
    data: Dataset
    settings: Settings
    select: str = "bleu"

    def epoch(self, number: int) -> list[np.ndarray]:
        s = self.settings
        return self.data.train.epoch([s.seed, 0, number, 1], s.batch_tokens, s.batch_sentences)

    def batch(self, rows: np.ndarray) -> pair_batches.Batch:
        return self.data.train.batch(rows)

    def loss(self, model: Any, batch: pair_batches.Batch) -> Tensor:
        src, inputs, s = batch.src, batch.inputs, self.settings
        if s.word_dropout and model.training:
            src, inputs = (pair_batches.drop_words(ids, s.word_dropout) for ids in (src, inputs))
        return model.loss(src, inputs, batch.targets, s.smoothing)

    def log_p(self, model: Any, batch: pair_batches.Batch) -> np.ndarray:
        every = log_probabilities(model, [batch.src, batch.inputs], batch.targets)
        return every[batch.targets != PAD]

    def validate(self, model: Any) -> dict[str, float]:
        s, valid, size = self.settings, self.data.valid, self.valid_tokens
        found = self.losses(model, [*map(valid.batch, valid.epoch([0], size))], s.smoothing > 0)
        sources, references = map(list, zip(*self.data.valid_pairs, strict=True))
        outputs = Translator(model, self.data.tokenizer, note=lambda _: None).translate(
            sources, beam=1, batch_tokens=size, max_tokens=s.max_length, workers=s.workers
        )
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
class Language(TextTask):
    """Predict each next token of a running text. The loss is the only score."""

    name: ClassVar[str] = "language"
    data: RunningText
    settings: Settings
    select: str = "loss"

    @property
    def windows(self) -> int:
        length = self.data.longest + (self.data.start is not None)
        return self.settings.batch_sentences or max(1, self.settings.batch_tokens // length)

    def epoch(self, number: int) -> list[np.ndarray]:
        return self.data.epoch([self.settings.seed, 0, number, 1], self.windows)

    def batch(self, rows: np.ndarray) -> Windows:
        return windows_at(self.data.train, rows, self.data.longest, self.data.start)

    def loss(self, model: Any, batch: Windows) -> Tensor:
        smoothing = self.settings.smoothing * model.training  # so that validation gives perplexity
        ids, counts = batch.arrays()
        counted = {} if batch.start is None else {"counted": counts[:, 1:]}
        return model.loss(ids[:, :-1], ids[:, 1:], smoothing, **counted)

    def validate(self, model: Any) -> dict[str, float]:
        data, count = self.data, max(1, self.windows // (self.settings.split or 1))
        batches = cover(data.valid, data.context, count, data.start)
        return self.losses(model, batches, is_smoothed=False)


@dataclass
class Answers(TextTask):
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
        groups = answers.epoch(valid, [0], self.valid_tokens, None)
        parts = [answers.Batch([valid[row] for row in rows]) for rows in groups]
        found = self.losses(model, parts, is_smoothed=False)
        if self.select == "exact":
            prompts, longest = [x for x, _ in valid], max(len(answer) for _, answer in valid)
            ends = chat.ends_of(tokenizer) if s.chat else tokenizer.ends
            written = generate(model, prompts, longest, temperature=0, end=ends)
            texts = ([*map(tokenizer.decode, x)] for x in (written, [a[:-1] for _, a in valid]))
            found["exact"] = 100 * scores.exact_matches(*texts) / len(valid)
        return found
