"""Lines in, lines out: a model and its tokenizer behind one method."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data.batches import Corpus, Sentences, fill_evenly
from ..data.text import clean
from ..data.tokenizers import LONGEST_PIECE, Tokenizer
from ..decoding.beam import ALPHA, OFFSET, Hypothesis, beam_search
from ..decoding.decoder import CachedDecoder
from ..decoding.greedy import greedy
from ..decoding.scoring import log_probabilities
from ..kernels.edits import is_released
from ..models.transformer import Transformer
from ..nn.module import evaluating
from ..support import backend, workers
from ..support.errors import InputError, rephrased
from ..support.fields import check_known, count, field, validate
from .text_model import TextModel


@dataclass(frozen=True, kw_only=True)
class Search:
    """How to decode."""

    beam: int = count(4, "the beam size; 1 is greedy decoding", below=1025)
    alpha: float = field(ALPHA, "the length penalty's exponent", least=0, below=10)
    length_offset: float = field(OFFSET, "the length penalty's offset", least=0)
    max_tokens: int = count(1024, "refuse a line with more tokens than this")
    max_output_ratio: float = field(
        2.0, "cut a translation at this many times its source's length", least=0, below=2**10
    )
    max_output_extra: int = count(12, "allow this many tokens beyond that ratio", below=2**20)
    batch_tokens: int = count(12288, "the batch size: source tokens, less padding, times the beam")
    workers: int | None = count(None, "CPU threads", unset=workers.USUAL)

    def __post_init__(self) -> None:
        validate(self)

    def limits(self, model: Transformer, lengths: Any) -> np.ndarray:
        """The most tokens in the translations of sources of these lengths."""
        limits = (self.max_output_ratio * np.asarray(lengths)).astype(int) + self.max_output_extra
        return np.minimum(limits, model.config.max_positions) if model.positions else limits


class Translation(NamedTuple):
    text: str
    score: float  # log-probability over the length penalty


class Translator(TextModel):
    """What `mt.load` returns. The options of each method are the fields of `Search`."""

    model: Transformer
    tokenizer: Tokenizer
    cut_lines = 0  # how many translations have reached the length limit so far

    def translate(self, lines: Iterable[str], beam: int = Search.beam, **options: Any) -> list[str]:
        """One line out for each line in, in order. A blank line gives a blank line."""
        return [found[0].text for found in self._run(lines, search_from(beam, options), None)]

    def n_best(
        self, lines: Iterable[str], n: int, beam: int = Search.beam, **options: Any
    ) -> list[list[Translation]]:
        """Each line's `n` best translations with their scores, best first."""
        search = search_from(beam, options)
        if not 1 <= n <= beam:
            raise InputError(f"n-best must be from 1 to the beam ({beam}), not {n}")
        return self._run(lines, search, n)

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[np.ndarray]:
        """The log-probability of each token of each target, and last of its end token."""
        src, tgt = (Sentences(encode_lines(self, side, Search())) for side in (sources, targets))
        if len(src.lengths) != len(tgt.lengths):
            raise InputError(f"there are {len(src.lengths)} sources but {len(tgt.lengths)} targets")
        corpus, found = Corpus(src, tgt), dict[int, np.ndarray]()
        with evaluating(self.model.modules()), workers.threads(1):
            for rows in corpus.epoch([0], 2048):
                batch = corpus.batch(rows)
                scores = log_probabilities(self.model, [batch.src, batch.inputs], batch.targets)
                found |= {row: x[: tgt.lengths[row]] for row, x in zip(rows, scores, strict=True)}
        return [found[row] for row in range(len(corpus))]

    def _run(self, lines: Iterable[str], search: Search, n: int | None) -> list[list[Translation]]:
        ids = list(encode_lines(self, lines, search))
        decode = self.tokenizer.decode
        results = search_tokens(self.model, ids, search, n, lambda tokens: decode(tokens).strip())
        limits = search.limits(self.model, [len(source) for source in ids])
        if cut := sum(len(x[0].tokens) >= limit for x, limit in zip(results, limits, strict=True)):
            self.cut_lines += cut
            self.note(cut_note(cut, "max_output_ratio or max_output_extra"))
        return [[Translation(decode(x), float(score)) for x, score in found] for found in results]


def cut_note(lines: int, settings: str) -> str:
    return f"{lines} translation(s) were cut at the length limit; to allow more, raise {settings}"


def search_tokens(
    model: Transformer,
    ids: list[list[int]],
    search: Search,
    n: int | None,
    text_of: Callable[[list[int]], Any] = tuple,
) -> list[list[Hypothesis]]:
    """Decode in batches of like length, a batch to a thread. `n` is None if no score is wanted."""
    sentences, device = Sentences(ids), model.parameters()[0].device
    backend.namespace(device)  # makes it this thread's current GPU

    def decode(rows: np.ndarray, greedily: bool = n is None and search.beam == 1) -> list[Any]:
        limits = search.limits(model, sentences.lengths[rows] - 1)
        decoder = CachedDecoder(model, sentences.padded(rows))
        if not greedily:
            options = search.beam, search.alpha, search.length_offset, n or 1, text_of
            return beam_search(decoder, limits, *options)
        found = [[Hypothesis(tokens, np.nan)] for tokens in greedy(decoder, limits)]
        if empty := [i for i, (best,) in enumerate(found) if not text_of(best.tokens)]:
            for i, other in zip(empty, decode(rows[empty], greedily=False), strict=True):
                found[i] = other  # a beam of 1 is greedy too, but goes on past an empty text
        return found

    order = np.argsort(sentences.lengths, kind="stable")
    order = order[sentences.lengths[order] > 1]  # blank lines never reach the model
    usual = workers.default_count(device) if is_released(model) else 1
    threads = (search.workers or usual) if device == "cpu" else 1
    tokens = search.batch_tokens // search.beam
    batches = fill_evenly(order, sentences.lengths, tokens, threads)[::-1]
    with evaluating(model.modules()), workers.threads(max(1, min(threads, len(batches)))) as pool:
        decoded = pool.map(decode, batches)

    results = [[Hypothesis([], 0.0)] for _ in ids]
    for rows, outputs in zip(batches, decoded, strict=True):
        for row, found in zip(rows, outputs, strict=True):
            results[row] = found
    if not all(results):
        raise InputError("the model's outputs are not finite; its weights are damaged")
    return results


def search_from(beam: int, options: dict[str, Any]) -> Search:
    for name in options:
        check_known("option", name, Search.__dataclass_fields__)
    return Search(beam=beam, **options)


def encode_lines(
    translator: Translator, lines: Iterable[str], search: Search, first: int = 1
) -> Iterator[list[int]]:
    """Each line's token ids, or a refusal that gives its number. Nothing is ever cut."""
    if isinstance(lines, str):
        raise InputError("give a list of lines, not one string")
    limit, setting = search.max_tokens, "max_tokens"
    if translator.model.positions and translator.model.config.max_positions <= limit:
        limit, setting = translator.model.config.max_positions - 1, "the model's max_positions"
    for number, line in enumerate(lines, first):
        with rephrased(InputError, before=f"line {number}: "):
            may_fit = len(line := clean(line)) <= limit * LONGEST_PIECE  # however it is tokenised
            ids = translator.tokenizer.encode([line])[0] if may_fit else []
        if not may_fit or len(ids) > limit:
            over = f"over {limit} tokens, the limit set by {setting}"
            raise InputError(f"line {number} is {over}; split it")
        yield ids
