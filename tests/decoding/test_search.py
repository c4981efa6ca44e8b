import itertools

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.decoding.beam import beam_search
from minitransformer.decoding.decoder import CachedDecoder, Decoder
from minitransformer.decoding.greedy import greedy
from minitransformer.nn import functional as F
from minitransformer.support.tokens import END, START

from ..helpers import assert_close, padded_ids, small_model

SRC, LIMITS = padded_ids([5, 2, 7, 3, 6, 1], vocab_size=6), np.array([6, 9, 4, 8, 7, 9])
A, B = 3, 4


def varied_model(seed=0, **changes):
    """Untied, or an untrained model would only repeat its input token."""
    mt.manual_seed(seed)
    return small_model(**{"tie": "none", "vocab_size": 6, **changes}).astype(np.float64).eval()


class Scripted:
    """A Decoder for one sentence, from a function of the prefix that gives probabilities."""

    def __init__(self, script):
        self.script, self.prefixes, self.seen = script, [()], []

    def step(self, tokens):
        self.prefixes = [(*p, t) for p, t in zip(self.prefixes, tokens[0].tolist(), strict=True)]
        self.seen.append([prefix[1:] for prefix in self.prefixes])
        rows = np.full((len(self.prefixes), 5), 1e-30)
        for row, prefix in zip(rows, self.prefixes, strict=True):
            for token, p in self.script(prefix[1:]).items():
                row[token] = p
            row[0] = max(1 - row.sum(), 1e-30)  # the rest goes to padding, which is never chosen
        return np.log(rows)

    def select(self, sentences, origins):
        self.prefixes = [self.prefixes[i] for i in origins[0]]


@pytest.mark.parametrize(
    "changes", [{}, {"norm_first": False}, {"window": 2}, {"positions": "learned"}], ids=str
)
def test_cached_equals_uncached(device, changes):
    model, tgt = varied_model(**changes).to(device), padded_ids([6] * 6, 1, 6)
    expected, decoder, rows = model(SRC, tgt).numpy(), CachedDecoder(model, SRC), np.arange(6)
    for t in range(6):
        assert_close(decoder.step(tgt[rows, t : t + 1]), expected[rows, t], 1e-10)
        if t == 2:
            rows = np.array([0, 2, 5])
            decoder.select(rows, np.zeros((3, 1), int))


@pytest.mark.parametrize("seed", range(4))
def test_greedy_is_the_plain_loop_and_beam_one(seed):
    model, expected = varied_model(seed), []
    for src, limit in zip(SRC, LIMITS, strict=True):
        out = [START]
        while len(out) <= limit and out[-1] != END:
            out.append(END + int(model([src[src > 0]], [out]).data[0, -1, END:].argmax()))
        expected.append([token for token in out[1:] if token != END])
    assert greedy(CachedDecoder(model, SRC), LIMITS) == expected
    for alpha in (0.0, 0.6, 2.0):
        found = beam_search(CachedDecoder(model, SRC), LIMITS, 1, alpha)
        assert [best.tokens for (best,) in found] == expected


@pytest.mark.parametrize(("alpha", "offset"), [(0.0, 5), (0.6, 5), (2.0, 5), (1.0, 0)])
@pytest.mark.parametrize("n_best", [1, 5])
def test_an_exhaustive_beam_finds_the_brute_force_best(plain_device, alpha, offset, n_best):
    model, src, limit = varied_model(1), SRC[:2], 4
    bodies = [list(x) for n in range(limit + 1) for x in itertools.product([3, 4, 5], repeat=n)]
    full = np.array([[*body, END, 0, 0, 0, 0][:limit] for body in bodies])
    inputs = np.pad(full[:, :-1], ((0, 0), (1, 0)), constant_values=START)
    ranked = []
    for sentence in src:
        log_p = F.log_softmax(model(np.tile(sentence, (len(full), 1)), inputs)).numpy()
        totals = (np.take_along_axis(log_p, full[..., None], -1)[..., 0] * (full > 0)).sum(1)
        scores = totals / ((offset + (full > 0).sum(1)) / (offset + 1)) ** alpha
        ranked.append(sorted(zip(scores, bodies, strict=True), reverse=True)[:n_best])

    decoder = CachedDecoder(model.to(plain_device), src)
    found = beam_search(decoder, np.full(2, limit), len(bodies), alpha, offset, n_best)
    for hypotheses, expected in zip(found, ranked, strict=True):
        assert [h.tokens for h in hypotheses] == [body for _, body in expected]
        assert_close([h.score for h in hypotheses], [score for score, _ in expected], 1e-9)


def test_a_longer_hypothesis_can_win_after_a_shorter_one_has_finished():
    def script(prefix):
        if not prefix:
            return {A: np.exp(-1.0), B: np.exp(-1.2)}
        return {END: 1.0} if prefix in ((A,), (B,) * 6) else {B: float(prefix[0] == B) + 1e-30}

    (found,) = beam_search(Scripted(script), np.array([10]), beam=2, alpha=1.0, n_best=2)
    assert [h.tokens for h in found] == [[B] * 6, [A]]
    assert [h.score for h in found] == pytest.approx([-0.600, -0.857], abs=1e-3)
    assert beam_search(Scripted(script), np.array([10]), beam=2, alpha=1.0) == [found[:1]]


def test_a_hypothesis_that_ends_at_once_is_frozen_and_frees_its_slot():
    decoder = Scripted(lambda prefix: {END: 0.9} if prefix else {END: 0.5, A: 0.3, B: 0.2})
    (found,) = beam_search(decoder, np.array([10]), beam=2, alpha=0.0, n_best=2)
    assert decoder.seen[1] == [(A,), (B,)]
    assert found[0] == ([], pytest.approx(np.log(0.5)))
    assert found[1] == ([A], pytest.approx(np.log(0.27)))


def test_sentences_leave_the_batch_and_do_not_affect_each_other():
    model, sizes = varied_model(2), []

    class Watched(CachedDecoder):
        def step(self, tokens):
            sizes.append(len(tokens))
            return super().step(tokens)

    together = beam_search(Watched(model, SRC), LIMITS, 3, n_best=3)
    assert sizes[0] == 6 and sizes[-1] < 6
    for i, src in enumerate(SRC):
        (alone,) = beam_search(CachedDecoder(model, src[None, src > 0]), LIMITS[[i]], 3, n_best=3)
        assert [h.tokens for h in alone] == [h.tokens for h in together[i]]


@pytest.mark.parametrize("kernels", [False, True])
def test_greedy_waits_for_the_device_once_a_token(simulator, kernels):
    model = varied_model()
    expected = greedy(CachedDecoder(model, SRC), LIMITS)
    with mt.use_kernels(kernels):
        decoder = CachedDecoder(model.to("cuda"), SRC)
        assert greedy(decoder, LIMITS) == expected
    assert simulator.counts["waits"] == decoder.length > 1


def test_search_never_writes_padding_or_start():
    def decoder():
        return Scripted(lambda prefix: {START: 0.4, END if prefix else A: 0.1})

    assert greedy(decoder(), np.array([5])) == [[A]]
    assert beam_search(decoder(), np.array([5]), 2)[0][0].tokens == [A]


def test_a_beam_that_has_fallen_behind_stops_early():
    decoder = Scripted(lambda prefix: {END: 0.6, A: 0.4} if prefix else {A: 0.5, B: 0.5})
    beam_search(decoder, np.array([50]), beam=2, alpha=1.0)
    assert len(decoder.seen) == 2


def test_a_beam_stays_full_when_all_its_hypotheses_could_end():
    def script(prefix):
        return {END: 0.4, A: 0.38, B: 0.1} if prefix else {A: 0.55, B: 0.45}

    decoder = Scripted(script)
    beam_search(decoder, np.array([10]), beam=2, alpha=8.0, offset=0, n_best=2)
    assert decoder.seen[2] == [(A, A), (B, A)]


def test_search_has_no_dropout_and_leaves_the_mode_alone():
    model = varied_model(dropout=0.5)
    expected = greedy(CachedDecoder(model, SRC), LIMITS)
    model.train().encoder.eval()
    assert greedy(CachedDecoder(model, SRC), LIMITS) == expected
    assert model.decoder.layers[0].training and not model.encoder.layers[0].training


def test_a_cache_takes_several_tokens_at_once_and_refuses_a_graph(device):
    model, tgt, cache = varied_model(window=3).to(device), padded_ids([6] * 6, 1, 6), mt.nn.Cache()
    with mt.no_grad():
        parts = [model(SRC, tgt[:, a:b], cache=cache) for a, b in ((0, 3), (3, 4), (4, 6))]
    assert_close(mt.concatenate(parts, axis=1), model(SRC, tgt), 1e-10)
    with pytest.raises(mt.InputError, match="no_grad"):
        model(SRC, tgt, cache=mt.nn.Cache())


def test_beam_search_waits_for_the_device_once_a_token(simulator):
    expected = beam_search(CachedDecoder(varied_model(), SRC), LIMITS, 3)
    decoder = CachedDecoder(varied_model().to("cuda"), SRC)
    with mt.use_kernels(False):
        found = beam_search(decoder, LIMITS, 3)
    assert [best.tokens for (best,) in found] == [best.tokens for (best,) in expected]
    assert simulator.counts["waits"] == decoder.length > 1


def test_search_takes_a_model_of_the_users_own():
    class Echo(nn.Module):
        def forward(self, src, tgt):
            return mt.tensor(9 * np.eye(8)[src[:, : tgt.shape[1]]])

    decoder = CachedDecoder(Echo(), [[5, 7, 2, 2, 2], [6, 2, 2, 2, 2]])
    assert [x.tokens for (x,) in beam_search(decoder, np.array([5, 5]), 3)] == [[5, 7], [6]]


def test_a_decoder_must_define_its_logits():
    with pytest.raises(NotImplementedError):
        Decoder(small_model(), np.zeros((1, 0), int)).step(np.array([[START]]))
