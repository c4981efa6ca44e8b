import pickle

import numpy as np
import pytest

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F

from ..helpers import assert_close, host, leaf
from .samples import MEMORY, OTHER, SEEN, X


@pytest.mark.parametrize("length", [128, 129])
@pytest.mark.parametrize("dtype", [bool, np.float64])
def test_changing_a_mask_after_the_forward_pass_changes_nothing(device, length, dtype):
    grads = []
    for changes in (False, True):
        x = leaf(np.random.default_rng(0).standard_normal((length, 2)), device)
        mask = mt.tensor(np.tri(length).astype(dtype), device=device).data
        out = F.scaled_dot_product_attention(x, x, x, mask)
        if changes:
            mask[...] = 1
        out.sin().sum().backward()
        grads.append(x.grad)
    assert_close(*grads, 0)


@pytest.mark.parametrize(("queries", "keys"), [(0, 3), (3, 0), (0, 0)])
def test_attention_over_nothing_gives_zeros(device, queries, keys):
    q, k = (leaf(np.ones((2, n, 4)), device, np.float32) for n in (queries, keys))
    layer = nn.MultiheadAttention(4, 2, 0.1).to(device)
    for out in (F.scaled_dot_product_attention(q, k, k, nn.Mask(after=0)), layer(q, k)):
        assert_close(out, np.zeros((2, queries, 4)), 0)
        out.sum().backward()
    assert not host(q.grad).any() and k.grad.shape == k.shape


def test_a_query_that_sees_no_key(device):
    q, k, v = (leaf(x, device) for x in (X, MEMORY, OTHER))
    mask = np.ones((3, 4), bool)
    mask[1] = False
    out = F.scaled_dot_product_attention(q, k, v, mask)
    out.sum().backward()
    assert not host(out)[:, 1].any() and not host(q.grad)[:, 1].any()
    assert all(np.isfinite(host(x.grad)).all() for x in (q, k, v))
    assert_close(out[:, ::2], F.scaled_dot_product_attention(q, k, v)[:, ::2], 1e-12)


def test_masked_weights_in_float16_are_exactly_zero(device):
    q, k = (mt.tensor(200 * x[0], dtype=np.float16, device=device) for x in (X, MEMORY))
    identity = mt.tensor(np.eye(4), dtype=np.float16, device=device)
    weights = F.scaled_dot_product_attention(q, k, identity, SEEN[1])
    assert weights.dtype == np.float16
    assert not host(weights)[:, 2:].any()
    assert_close(host(weights).sum(-1), np.ones(3), 1e-3)


def test_one_set_of_keys_serves_a_batch_of_queries(device):
    q, k, v = (leaf(x, device) for x in (X, MEMORY[0], OTHER[0]))
    (out := F.scaled_dot_product_attention(q, k, v)).sum().backward()
    weights = np.exp(X @ MEMORY[0].T / 8**0.5)
    weights /= weights.sum(-1, keepdims=True)
    assert_close(out, weights @ OTHER[0], 1e-12)
    assert_close(v.grad, np.outer(weights.sum((0, 1)), np.ones(8)), 1e-12)


def test_a_mask_that_learns_gives_the_same_attention_and_gets_its_gradient():
    mask = mt.tensor(np.random.default_rng(0).normal(size=(3, 3)), requires_grad=True)
    x = np.random.default_rng(1).normal(size=(3, 2))
    attend = F.scaled_dot_product_attention
    np.testing.assert_allclose(attend(x, x, x, mask).numpy(), attend(x, x, x, mask.data).numpy())
    assert mt.gradcheck(lambda mask: attend(x, x, x, mask), [mask])


@mt.no_grad()
def test_a_pickled_cache_is_refused_since_it_has_other_owners():
    layer, cache, x = nn.MultiheadAttention(4, 2), nn.Cache(), np.ones((1, 1, 4), "f")
    layer(x, cache=cache)
    with pytest.raises(mt.InputError, match="another model"):
        layer(x, cache=pickle.loads(pickle.dumps(cache)))


@pytest.mark.parametrize(
    "mask",
    [
        None,
        nn.Mask(after=0),
        nn.Mask(before=5, after=3, offset=-140),
        nn.Mask(np.arange(300) % 7 > 0, after=0),
        np.random.default_rng(0).standard_normal((300, 300)).astype("f"),
    ],
    ids=["none", "causal", "shifted window", "keys", "floats"],
)
def test_a_long_text_with_no_graph_goes_in_blocks_to_the_same_result(mask, monkeypatch):
    layer, sizes = nn.MultiheadAttention(12, 12), []
    x = np.random.default_rng(0).standard_normal((1, 300, 12)).astype("f")
    whole, weights = layer(x, mask=mask), nn.rules.attention_weights
    monkeypatch.setattr(
        nn.rules,
        "attention_weights",
        lambda q, *rest: sizes.append(q.shape[2]) or weights(q, *rest),
    )
    with mt.no_grad():
        assert_close(layer(x, mask=mask), whole)
    assert sizes == [128, 128, 44]
