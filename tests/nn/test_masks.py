import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F

from ..helpers import assert_close, leaf
from .samples import MEMORY, SEEN, X


def test_mask_helpers():
    assert nn.causal_mask(2).tolist() == [[True, False], [True, True]]
    assert nn.padding_mask([[4, 0]]).tolist() == [[[[True, False]]]]
    assert nn.sliding_window_mask(4, 1)[1].tolist() == [True, True, True, False]
    assert nn.sliding_window_mask(4, 1, causal=True)[2].tolist() == [False, True, True, False]


def test_a_layer_reads_a_3d_mask_as_batch_queries_keys():
    attention = nn.MultiheadAttention(8, 2).astype(np.float64)  # as many heads as sentences
    mask = np.broadcast_to(SEEN[:, None], (2, 3, 4))
    assert_close(attention(X, MEMORY, mask=mask), attention(X, MEMORY, mask=SEEN[:, None, None]), 0)


def test_padding_counts_for_nothing_even_when_it_is_not_finite(device):
    results = []
    for hidden, padded in ((-np.inf, np.nan), (-1e4, 0.0)):
        logits = leaf([[hidden, 1, 2, 3], [padded] * 4], device)
        with np.errstate(invalid="ignore"):
            loss = F.label_smoothed_kl(logits, [2, 0])
            loss.backward()
        results.append((loss, logits.grad))
    for a, b in zip(*results, strict=True):
        assert_close(a, b, 1e-12)


def test_a_layer_learns_its_mask(device):
    layer, mask = nn.MultiheadAttention(8, 2).astype(np.float64).to(device), leaf(np.eye(3), device)
    x = mt.tensor(X, device=device)
    assert_close(layer(x, mask=nn.Mask(mask, after=0)), layer(x, mask=nn.Mask(np.eye(3), after=0)))
    assert mt.gradcheck(lambda mask: layer(x, mask=mask), [mask])


@pytest.mark.parametrize(("queries", "keys"), [(2, 5), (140, 200)])
def test_an_offset_aligns_a_band_at_the_last_key(device, queries, keys):
    k = mt.tensor(np.random.default_rng(0).standard_normal((keys, 2)), device=device)
    whole = F.scaled_dot_product_attention(k, k, k, nn.Mask(before=1, after=0))
    band = nn.Mask(before=1, after=0, offset=keys - queries)
    assert_close(F.scaled_dot_product_attention(k[-queries:], k, k, band), whole[-queries:])


def test_a_negative_window_is_refused():
    with pytest.raises(mt.InputError, match="window must not be negative, but is -1"):
        nn.sliding_window_mask(3, -1)
    with pytest.raises(mt.InputError, match="band must not be negative, but is -2"):
        F.scaled_dot_product_attention(X, X, X, nn.Mask(before=-2))


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize(
    "form", [np.copy, np.fliplr, lambda x: np.where(x, 0, -np.inf).astype("f")]
)
def test_a_square_mask_that_looks_like_padding_is_refused_with_both_spellings(form, kernels):
    layer, x = nn.MultiheadAttention(4, 2), np.ones((3, 3, 4), np.float32)
    padding = form(np.arange(3) < np.array([[2], [3], [1]]))
    with mt.use_kernels(kernels):
        with pytest.raises(mt.InputError, match=r"mask\[:, None, None, :\].*mask\[None, None\]"):
            layer(x, mask=padding)
        causal, window = nn.causal_mask(3), nn.sliding_window_mask(3, 1)
        for mask in (padding[None, None], causal, causal.T, window, causal | (np.arange(3) < 2)):
            assert layer(x, mask=mask).shape == x.shape
