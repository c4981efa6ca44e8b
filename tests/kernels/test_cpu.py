"""The CPU kernels at sizes that the op table does not reach."""

import tracemalloc

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import kernels, nn
from minitransformer.decoding.beam import best_tokens
from minitransformer.decoding.decoder import CachedDecoder
from minitransformer.kernels.cpu import attention, common, folding
from minitransformer.nn import functional as F
from minitransformer.support import workers
from minitransformer.support.modes import temporarily

from ..helpers import assert_close, leaf, padded_ids, small_model
from .comparing import compare, fused_loss, packed_attention

RNG = np.random.default_rng(0)
PADDING = nn.padding_mask(np.arange(301) < np.array([[301], [140]]))
MASKS = {
    "none": None,
    "padded": PADDING,
    "causal and padded": nn.Mask(PADDING, after=0),
    "window, with blind queries": nn.Mask(PADDING, before=5, after=5),
    "causal window": nn.Mask(before=130, after=0),
    "dense causal": nn.causal_mask(301),
    "floats": RNG.standard_normal((2, 1, 301, 301)).astype(np.float32),
}


@pytest.fixture(autouse=True)
def with_kernels():
    with mt.use_kernels(True):
        yield


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize("p", [0.0, 0.2])
def test_blockwise_attention_matches_the_rule(mask, p):
    compare(lambda x: packed_attention(x, heads=2, mask=MASKS[mask], p=p), [(2, 301, 24)])


@pytest.mark.parametrize(("queries", "keys"), [(300, 7), (7, 300)])
def test_blockwise_attention_with_unequal_lengths(queries, keys):
    shapes, mask = [(queries, 4), (keys, 4), (keys, 3)], nn.Mask(before=2, after=2)
    compare(lambda *qkv: F.scaled_dot_product_attention(*qkv, mask, 0.1), shapes)


def test_attention_memory_is_linear_in_length():
    peaks = []
    for length in (1024, 4096):
        x = leaf(RNG.standard_normal((1, length, 24)), dtype=np.float32)
        mask = nn.Mask(np.ones(length, bool), after=0)
        tracemalloc.start()
        packed_attention(x, heads=2, mask=mask, p=0.1).sum().backward()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4.5 * peaks[0]


def test_a_window_computes_a_linear_number_of_scores():
    def scores(length):
        blocks = attention.blocks_of(length, length, nn.Mask(before=64, after=64))
        return sum((r.stop - r.start) * (c.stop - c.start) for r, c in blocks)

    assert scores(8192) < 8.6 * scores(1024)


@pytest.mark.parametrize("scale", [0.5, 8.0], ids=["unshifted", "shifted"])
def test_the_fused_loss_over_several_blocks(scale):
    targets = RNG.integers(0, 40, 1300)
    compare(lambda x, w: fused_loss(x, w, targets, 0.1, 0), [(1300, 6), (40, 6)], scale=scale)


@pytest.mark.parametrize(("size", "count"), [(8000, 7), (1003, 1), (1003, 15), (260, 7)])
@pytest.mark.parametrize("offset", [0, -300])
def test_best_tokens(size, count, offset):
    logits = offset + RNG.standard_normal((41, size)).astype(np.float32)
    logits[0, -1] += 9  # past the last whole fold
    logits[1, :: size // 32] += 9  # many of the best in one column
    fast = kernels.cpu.KERNELS["best_tokens"](logits, count=count)
    with mt.use_kernels(False):
        for a, b in zip(fast, best_tokens(logits, count=count), strict=True):
            assert_close(a, b, 1e-5)


def test_best_tokens_names_no_token_twice_when_most_are_ruled_out():
    logits = np.full((1, 1000), -np.inf, np.float32)
    logits[0, [0, 5]] = 1, 2
    log_p, ids = best_tokens(logits, count=4)
    assert ids[np.isfinite(log_p)].tolist() == [5, 0]


@pytest.mark.parametrize("changes", [{}, {"positions": "learned"}, {"window": 2}], ids=str)
def test_encoding_in_groups_changes_no_logit(changes):
    model = small_model(**changes).eval()
    src = padded_ids(np.random.default_rng(0).integers(1, 30, 150).tolist())
    src[0], src[1] = np.roll(src[0], 3), 0  # padding on the left, and nothing else
    tgt, shapes = padded_ids([1] * 150), []
    expected = model(src, tgt).data[:, 0]
    assert_close(CachedDecoder(model, src).step(tgt), expected)
    model.encoder.register_forward_hook(lambda module, inputs, out: shapes.append(out.shape[:2]))
    folding.encode_in_groups(model, src)
    rows, lengths = np.transpose(shapes)
    assert rows.sum() == 150 and rows @ lengths < 0.75 * src.size


def test_a_failing_kernel_raises_and_the_switch_avoids_it(monkeypatch):
    def broken(*_, **__):
        raise ZeroDivisionError

    monkeypatch.setitem(kernels.cpu.KERNELS, "linear", broken)
    with pytest.raises(ZeroDivisionError):
        F.linear([1.0], [[2.0]])
    with mt.use_kernels(False):
        assert F.linear([1.0], [[2.0]]).item() == 2


@pytest.mark.parametrize(
    "changes", [{}, {"norm_first": False}, {"window": 2}, {"positions": "learned"}], ids=str
)
@pytest.mark.parametrize("widths", [[1], [3], [2, 4, 1]])
@pytest.mark.parametrize("activation", ["relu", "gelu_tanh"])
def test_the_decoding_kernels_match_the_rules(changes, widths, activation):
    """Through random reorderings, with sentences leaving, until the cache has had to grow."""
    rng = np.random.default_rng(0)
    model = small_model(**changes, activation=activation).astype(np.float64)
    for parameter in model.parameters():
        parameter.data += 0.1 * rng.standard_normal(parameter.shape)
    src = padded_ids([5, 2, 7, 3, 6, 1, 4, 4])
    fast, readable = CachedDecoder(model, src), CachedDecoder(model, src)
    count, width = len(src), 1
    for step in range(22):
        tokens = rng.integers(1, 11, (count, width))
        logits = fast.step(tokens)
        with mt.use_kernels(False):
            assert_close(logits, readable.step(tokens), 1e-11)
        staying = rng.permutation(count)[: count - 2 * (step % 6 == 3 and count > 2)]
        origins = rng.integers(0, width, (len(staying), widths[step % len(widths)]))
        count, width = origins.shape
        fast.select(staying, origins)
        with mt.use_kernels(False):
            readable.select(staying, origins)
    assert fast.cache.length == 22 and type(readable.cache) is nn.Cache


def test_the_plain_code_takes_over_in_the_middle_of_a_search():
    model, src, tgt = small_model().eval(), padded_ids([5, 2, 3]), padded_ids([4, 4, 4], 1)
    decoder, rows = CachedDecoder(model, src), np.arange(3)
    for t, on in enumerate([True, True, False, True]):
        with mt.use_kernels(on):
            assert_close(decoder.step(tgt[rows, t, None]), model(src, tgt).data[rows, t])
            decoder.select(order := np.array([2, 0, 1]), np.zeros((3, 1), int))
        rows = rows[order]


@pytest.fixture(params=[1, 3])
def cores(request, monkeypatch):
    """A lone worker, with every product worth sharing."""
    monkeypatch.setattr(common, "WORTH_A_THREAD", 1)
    with temporarily(workers.pool, workers.Pool(1, request.param)), workers.threads(1):
        yield


@pytest.mark.parametrize("rows", [1, 2, 7, 90])
def test_a_product_that_the_cores_share_matches_the_rule(cores, rows):
    compare(F.linear, [(rows, 64), (50, 64), (50,)])


def test_attention_that_the_cores_share_matches_the_rule(cores):
    compare(lambda x: packed_attention(x, heads=2, mask=nn.Mask(after=0), p=0.1), [(1, 301, 24)])


@pytest.mark.parametrize("shifted_rows", [slice(0), slice(None), slice(5, 6)])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_fused_loss_on_logits_far_from_0_as_gpt2_has(cores, shifted_rows, frozen):
    x, weight = RNG.standard_normal((90, 8)), RNG.standard_normal((7000, 8))
    weight[:, 0], x[shifted_rows, 0] = 1, -100
    ids, found = RNG.integers(0, 7000, 90), []
    for on in (False, True):
        (generator := nn.Linear(8, 7000, False)).weight.data[...] = weight
        generator.requires_grad_(not frozen)
        states = leaf(x, dtype=np.float32)
        if on:
            loss = kernels.models.loss_of(states, generator, ids, 0.0, None)
        else:
            loss = F.cross_entropy(generator(states), ids)
        (2 * loss).backward()
        found.append([loss, 90 * states.grad, *[generator.weight.grad] * (not frozen)])
    for actual, expected in zip(*found, strict=True):
        assert_close(actual, expected, 1e-4)
