import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minitransformer.data import copy_task
from minitransformer.data.batches import Corpus, Sentences, drop_words, fill, fill_evenly
from minitransformer.support.tokens import END, PAD, START, UNKNOWN

LENGTHS = st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, max_size=60)


def corpus_of(lengths):
    sides = zip(*lengths, strict=True)
    return Corpus(*(Sentences([4 + i] * n for i, n in enumerate(side)) for side in sides))


def test_padding_and_the_shift():
    batch = corpus_of([(1, 2), (2, 1)]).batch(np.array([0, 1]))
    assert batch.src.tolist() == [[4, 2, 0], [5, 5, 2]]
    assert batch.targets.tolist() == [[4, 4, 2], [5, 2, 0]]
    assert batch.inputs.tolist() == [[1, 4, 4], [1, 5, 0]]
    assert batch.tokens == 5


@given(LENGTHS, st.integers(1, 200))
def test_an_epoch_holds_each_pair_once_within_the_budget(lengths, tokens):
    corpus = corpus_of(lengths)
    plan = corpus.epoch([0], tokens)
    assert sorted(np.concatenate(plan)) == list(range(len(lengths)))
    assert len(plan) == len(corpus.epoch([1], tokens))
    for batch in map(corpus.batch, plan):
        assert max(batch.src.size, batch.targets.size) <= tokens or len(batch.src) == 1


@given(LENGTHS, st.integers(1, 9))
def test_a_split_loses_nothing(lengths, count):
    batch = corpus_of(lengths).batch(np.arange(len(lengths)))
    parts = batch.split(count)
    assert 1 <= len(parts) <= count
    for side in ("src", "targets"):
        whole, pieces = getattr(batch, side), [getattr(part, side) for part in parts]
        assert np.concatenate([x[x > 0] for x in pieces]).tolist() == whole[whole > 0].tolist()
        assert all(x[:, -1].any() for x in pieces)


def test_even_batches_come_in_a_multiple_of_the_workers():
    order, lengths = np.arange(900), np.full(900, 10)
    assert [len(rows) for rows in fill(order, lengths, 4000)] == [400, 400, 100]
    assert [len(rows) for rows in fill_evenly(order, lengths, 4000, 2)] == [225] * 4
    assert [len(rows) for rows in fill_evenly(order[:20], lengths, 4000, 2)] == [20]
    assert fill_evenly(order[:0], lengths, 4000, 2) == []
    assert [len(rows) for rows in fill_evenly(order[:3], lengths, 0, 2)] == [1] * 3


def test_even_batches_share_the_real_tokens_and_bound_the_padding():
    order, lengths = np.arange(400), np.repeat([10, 30], [300, 100])
    assert [len(rows) for rows in fill_evenly(order, lengths, 8000, 2)] == [300, 100]
    lengths[-1] = 1000
    batches = fill_evenly(order, lengths, 8000, 2)
    assert max(len(rows) * lengths[rows].max() for rows in batches) <= 2 * 8000
    assert np.array_equal(np.concatenate(batches), order)


def test_the_copy_task():
    pairs = copy_task.draw(300, [0], reverse=True)
    assert {len(src.split()) for src, _ in pairs} == set(range(1, 11))
    assert all(src.split() == tgt.split()[::-1] for src, tgt in pairs)


@pytest.mark.parametrize("sentences", [None, 7])
def test_batches_come_in_a_new_order_each_epoch_and_none_is_lost(sentences):
    corpus = corpus_of([(n, n) for n in range(1, 61)])
    plans = [corpus.epoch([seed], 100, sentences) for seed in (0, 0, 1)]
    firsts = [[int(rows.min()) for rows in plan] for plan in plans]
    assert firsts[0] == firsts[1] != firsts[2] and firsts[0] != sorted(firsts[0])
    assert sorted(np.concatenate(plans[0])) == list(range(60))


def test_the_copy_task_validates_on_new_sequences():
    data = copy_task.dataset(300, 1)
    long = {src for src, _ in data.valid_pairs if len(src) > 12}
    trained_on = {
        data.tokenizer.decode(row[row > 3]) for row in data.train.src.padded(np.arange(300))
    }
    assert len(long) > 40 and not long & trained_on


def test_word_dropout_takes_its_share_and_spares_the_markers():
    ids = np.tile([START, 7, 8, 9, 10, END, PAD], (5000, 1))
    dropped = drop_words(ids, 0.2)
    assert set(dropped[dropped != ids]) == {UNKNOWN}
    assert (dropped != ids).mean(axis=0) == pytest.approx([0, 0.2, 0.2, 0.2, 0.2, 0, 0], abs=0.02)
    assert (drop_words(ids, 0.2) != dropped).any()
