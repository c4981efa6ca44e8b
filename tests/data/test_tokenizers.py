import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer import InputError
from minitransformer.data import dataset
from minitransformer.data.exact_tokenizers import Characters, Pieces
from minitransformer.data.tokenizers import Subwords
from minitransformer.support.tokens import END, UNKNOWN

from ..helpers import number_pairs


@given(st.text(st.characters(codec="utf-8")))
def test_text_comes_back_exactly(text):
    text = f" {text}\n\n  \ta ▁▅\r\n "
    for tokenizer in (Characters.learn(text), Pieces.learn("the cat\n" * 9, 300)):
        assert tokenizer.decode(tokenizer.encode([text])[0]) == text


def test_awkward_text_is_ordinary_text():
    lines = ["@@", "</s> <s> <pad> <unk>", "Männer ½", "我爱你，世界。", "猫が好きです。"]
    tokenizer = Subwords.learn(lines, 8000)
    for line, ids in zip(lines, tokenizer.encode(lines), strict=True):
        assert min(ids) > UNKNOWN
        assert tokenizer.decode(ids) == line
    (ids,) = tokenizer.encode(["Männer 🐈 ⟨end⟩"])
    assert UNKNOWN in ids and END not in ids


def test_a_small_corpus_gets_a_smaller_vocabulary_and_a_note():
    notes = []
    tokenizer = dataset.learn_subwords(number_pairs(20), 8000, 256, notes.append)
    assert tokenizer.size < 500 and f"the vocabulary has {tokenizer.size}" in notes[0]
    assert Subwords.learn(["abc d"], 9).size == 9
    with pytest.raises(InputError, match="at least 9, not 8"):
        Subwords.learn(["abc d"], 8)


def test_reserved_characters_are_named_and_cost_no_other():
    notes = []
    tokenizer = dataset.learn_subwords([("a ▅ z", "b▁c")], 20, 9, notes.append)
    assert notes[-1].endswith("▁ ▅") and UNKNOWN not in tokenizer.encode(["z"])[0]
