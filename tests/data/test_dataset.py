from minitransformer.data import dataset


def test_long_pairs_are_dropped_and_counted():
    pairs, notes = [("a a a", "a"), ("a", "a a a a"), ("a" * 10**6, "a")], []
    tokenizer = dataset.learn_subwords(pairs, 7, 3, notes.append)
    corpus, kept = dataset.encode(pairs, tokenizer, 3, "training", notes.append)
    assert kept == pairs[:1] and len(corpus) == 1
    assert notes == ["dropped 2 training pair(s) of over 3 tokens"]


def test_a_held_out_split_is_apart_from_the_training_pairs():
    pairs, notes = [(str(i), str(i)) for i in range(100)], []
    train, valid = dataset.hold_out(pairs, notes.append)
    assert len(valid) == 5 and sorted(train + valid) == sorted(pairs)
    assert "holding out 5 of the 100" in notes[0]


def test_at_most_a_thousand_pairs_are_held_out():
    assert len(dataset.hold_out([("a", "b")] * 30_000, print)[1]) == 1000


def test_the_digest_tells_any_two_corpora_apart():
    a, b = ("a", "b"), ("c", "d")
    corpora = [([a], [b]), ([b], [a]), ([a, b], []), ([("a", "x")], [b]), ([("x", "b")], [b])]
    assert len({dataset.digest_of(*groups) for groups in corpora}) == len(corpora)
