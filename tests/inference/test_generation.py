"""`mt.generate` samples from any model."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.data.exact_tokenizers import Characters, Pieces
from minitransformer.data.tokenizers import Digits, Letters, Subwords

from ..helpers import SMALL


class Sums(nn.Module):
    """It has no weights, config or cache, and writes the last digit of the sum so far plus one."""

    def forward(self, ids):
        return mt.tensor(30.0 * np.eye(10)[(np.cumsum(ids + 1, axis=1) - 1) % 10])


def built_in():
    return mt.LanguageModel(mt.Config.preset("gpt", **SMALL, vocab_size=11))


def test_a_model_that_knows_no_padding_never_sees_any():
    assert mt.generate(Sums(), [[1], [2, 3], [0]], 3) == [[1, 3, 7], [6, 3, 7], [0, 1, 3]]


@pytest.mark.parametrize("end", [3, np.int64(3), [9, 3], {3}])
def test_a_row_stops_at_an_end(end):
    assert mt.generate(Sums(), np.array([[1], [0], [3]]), 3, end=end) == [[1], [0, 1], []]


def test_samples_lie_side_by_side_repeat_with_a_seed_and_differ():
    model = built_in()
    written = mt.generate(model, [[1, 2], [3]], 12, seed=4, samples=3)
    assert len({tuple(row) for row in written}) == 6 and model.training
    assert written[3:] == mt.generate(model, [[3]], 12, seed=4, samples=3)
    assert written[::3] == mt.generate(model, [[1, 2], [3]], 12, seed=4)


def test_it_writes_what_the_generator_writes():
    loaded = mt.Generator(built_in(), Characters.learn("abcdefghijk"))
    ids = mt.generate(loaded.model, loaded.tokenizer.encode(["ab", "k"]), 9, seed=1, samples=2)
    texts = loaded.generate(["ab", "k"], 9, seed=1, samples=2)
    assert [loaded.tokenizer.decode(row) for row in ids] == texts


def test_an_embedding_alone_is_a_bigram_model():
    table = nn.Embedding(3, 3)
    table.weight.data[...] = np.roll(np.eye(3), 1, axis=1)
    assert mt.generate(table, [[0]], 4, temperature=0) == [[1, 2, 0, 1]]


@pytest.mark.parametrize("prompts", [["text"], [1, 2], [[]], [[0.5]], [[-1]]], ids=str)
def test_a_prompt_that_is_not_ids_is_refused(prompts):
    with pytest.raises(mt.InputError, match="prompt 1 must be a list of one or more ids"):
        mt.generate(Sums(), prompts)


def test_logits_of_another_shape_are_refused():
    class Last(Sums):
        def forward(self, ids):
            return super().forward(ids)[:, -1]

    with pytest.raises(mt.InputError, match=r"\(batch, length, vocabulary\), not \(1, 10\)"):
        mt.generate(Last(), [[1]])


@pytest.mark.parametrize(
    "make",
    [
        Digits,
        lambda: Letters.learn(["1 2"]),
        lambda: Subwords.learn(["1 2"], 9),
        lambda: Characters.learn("1 2"),
        lambda: Pieces.learn("1 2", 256),
    ],
)
def test_a_tokenizer_takes_one_string_or_a_list(make):
    tokenizer = make()
    ids = tokenizer.encode("2 1")
    assert tokenizer.encode(["2 1", ""]) == [ids, []]
    assert tokenizer.decode(ids) == tokenizer.decode(np.array(ids)) == "2 1"
