import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F
from minitransformer.support import streams

from ..helpers import assert_close, host, leaf
from ..kernels.twins import fused_loss

RNG = np.random.default_rng(0)
X, MEMORY, OTHER = (RNG.standard_normal((2, n, 8)) for n in (3, 4, 4))
SEEN = np.array([[1, 1, 1, 1], [1, 1, 0, 0]], bool)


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


def test_layer_norm_uses_the_population_variance(device):
    out = nn.LayerNorm(4).to(device)(mt.tensor([1.0, 0, 0, 0], device=device))
    assert_close(out, [1.732, -0.577, -0.577, -0.577], 3e-4)


@pytest.mark.parametrize("targets", [[2], [2, 0]])
def test_the_smoothed_loss_by_hand(device, targets):
    logits = mt.tensor(np.zeros((len(targets), 5)), device=device)
    assert F.label_smoothed_kl(logits, targets, 0.4).item() == pytest.approx(0.49698, abs=1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_the_loss_at_its_edges(device, fused):
    def loss(values, targets, smoothing):
        logits = leaf(values, device, np.float32)
        identity = mt.tensor(np.eye(3), dtype=np.float32, device=device)
        inputs = (logits, identity) if fused else (logits,)
        out = (fused_loss if fused else F.label_smoothed_kl)(*inputs, targets, smoothing, 0)
        out.backward()
        return out.item(), host(logits.grad)

    value, grad = loss(np.ones((2, 3)), [0, 0], 0.1)
    assert value == 0 and not grad.any()
    assert loss(np.log([[0.2, 0.3, 0.5]]), [1], 0.0)[0] == pytest.approx(-np.log(0.3), 1e-6)
    value, grad = loss([[0, 1e4, -1e4], [-1e4, -1e4, -1e4]], [2, 0], 0.1)
    assert value == pytest.approx(18000, 1e-4)
    assert_close(grad, [[0, 0.9, -0.9], [0, 0, 0]])


def test_positions_for_an_odd_width():
    np.testing.assert_allclose(
        nn.sinusoidal_positions(2, 3)[1], [0.84147, 0.54030, 0.0021544], 1e-4
    )


@pytest.mark.parametrize("bad", [-1, 5])
def test_an_id_outside_the_vocabulary_is_refused(device, bad):
    table = mt.tensor(np.ones((5, 5)), device=device)
    for ids in ([1, bad], mt.tensor([1, bad], device=device)):
        with pytest.raises(ValueError, match=f"id {bad} is outside"):
            F.embedding(ids, table)
        with pytest.raises(ValueError, match=f"id {bad} is outside"):
            F.label_smoothed_kl(table[:2], ids)


def test_dropout_masks_are_fair_and_independent():
    masks = [streams.keep_mask(key, 0.1, (500, 402), "cpu") for key in (1, 2)]
    assert masks[0].mean() == pytest.approx(0.9, abs=0.003)
    neighbours = [
        masks[1],
        np.roll(masks[0], 1, 0),
        np.roll(masks[0], 1, 1),
        np.roll(masks[0], 4, 1),
    ]
    for other in neighbours:
        assert abs(np.corrcoef(masks[0].ravel(), other.ravel())[0, 1]) < 0.01


def test_dropout_modes():
    x = mt.tensor(np.ones(100))
    assert nn.Dropout(0.5).eval()(x) is x
    assert not F.dropout(x, 1.0).numpy().any()
    runs = []
    for _ in range(2):
        mt.manual_seed(4)
        runs.append(F.dropout(x, 0.5).numpy())
    assert (runs[0] == runs[1]).all() and set(runs[0]) == {0, 2}


def test_mask_helpers():
    assert nn.causal_mask(2).tolist() == [[True, False], [True, True]]
    assert nn.padding_mask([[4, 0]]).tolist() == [[[[True, False]]]]
    assert nn.sliding_window_mask(4, 1)[1].tolist() == [True, True, True, False]
    assert nn.sliding_window_mask(4, 1, causal=True)[2].tolist() == [False, True, True, False]


def test_a_layer_reads_a_3d_mask_as_batch_queries_keys():
    attention = nn.MultiheadAttention(8, 2).astype(np.float64)  # as many heads as sentences
    mask = np.broadcast_to(SEEN[:, None], (2, 3, 4))
    assert_close(attention(X, MEMORY, mask=mask), attention(X, MEMORY, mask=SEEN[:, None, None]), 0)


BLOCK = {"d_model": 8, "nhead": 2, "dim_feedforward": 12, "dropout": 0.0, "batch_first": True}
CAUSAL, HIDDEN = nn.causal_mask(3), torch.tensor(~SEEN)
TWINS = {
    "Linear": (lambda lib: lib.Linear(8, 3), lambda m: m(X), None),
    "LayerNorm": (lambda lib: lib.LayerNorm(8), lambda m: m(X), None),
    "Embedding": (
        lambda lib: lib.Embedding(5, 3, 0),
        lambda m: m([1, 0]),
        lambda m, *_: m(torch.tensor([1, 0])),
    ),
    "MultiheadAttention": (
        lambda lib: lib.MultiheadAttention(8, 2, batch_first=True),
        lambda m: m(X, MEMORY, OTHER, mask=SEEN[:, None]),
        lambda m, *inputs: m(*inputs, key_padding_mask=HIDDEN)[0],
    ),
    "TransformerEncoder": (
        lambda lib: lib.TransformerEncoder(
            lib.TransformerEncoderLayer(**BLOCK), 2, lib.LayerNorm(8)
        ),
        lambda m: m(X, CAUSAL),
        lambda m, x, *_: m(x, torch.tensor(~CAUSAL)),
    ),
    "TransformerDecoder": (
        lambda lib: lib.TransformerDecoder(
            lib.TransformerDecoderLayer(**BLOCK, norm_first=True), 2
        ),
        lambda m: m(X, MEMORY, CAUSAL, SEEN[:, None]),
        lambda m, x, memory, _: m(x, memory, torch.tensor(~CAUSAL), memory_key_padding_mask=HIDDEN),
    ),
}


@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("direction", ["to torch", "from torch"])
def test_weights_move_both_ways(name, direction):
    build, call, call_torch = TWINS[name]
    torch.manual_seed(0)
    ours, theirs = build(nn).astype(np.float64), build(torch.nn).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    if direction == "to torch":
        for parameter in ours.parameters():
            parameter.data += 0.1 * np.random.default_rng(1).standard_normal(parameter.shape)
        theirs.load_state_dict({k: torch.from_numpy(v) for k, v in ours.state_dict().items()})
    else:
        ours.load_state_dict(theirs.state_dict())
    inputs = [torch.tensor(x) for x in (X, MEMORY, OTHER)]
    assert_close(
        call(ours), call_torch(theirs, *inputs) if call_torch else theirs(inputs[0]), 1e-12
    )


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"weight": np.ones((2, 2))}, "lacks keys: bias"),
        (
            {"weight": np.ones((2, 2)), "bias": np.ones(3)},
            r"bias must have shape \(2,\), not \(3,\)",
        ),
        ({"weight": np.ones((2, 2)), "bias": np.ones(2), "gain": 1}, "unexpected keys: gain"),
    ],
)
def test_a_bad_state_dict_loads_nothing(state, message):
    layer = nn.Linear(2, 2)
    before = layer.state_dict()
    with pytest.raises(ValueError, match=message):
        layer.load_state_dict(state)
    assert_close(layer.weight, before["weight"], 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.Linear(3, 2)(X), r"input must have shape \(..., 3\), not \(2, 3, 8\)"),
        (lambda: nn.Linear(0, 2), "must be positive"),
        (lambda: nn.LayerNorm(3)(X), r"\(..., 3\)"),
        (lambda: nn.Embedding(3, 2)([0.5]), "must be integers"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
        (lambda: nn.MultiheadAttention(8, 3), "must divide"),
        (lambda: nn.MultiheadAttention(8, 2)(X[0]), r"\(batch, queries, 8\)"),
        (lambda: nn.MultiheadAttention(8, 2)(X, mask=np.ones((3, 3), int)), "boolean.*not int64"),
        (lambda: nn.MultiheadAttention(8, 2)(X, mask=SEEN), r"\(2, 4\) does not broadcast"),
        (lambda: nn.MultiheadAttention(8, 2)(X, MEMORY, mask=SEEN), r"mask\[:, None, None, :\]"),
        (lambda: nn.TransformerEncoderLayer(8, 2, activation="glue"), "relu, gelu_tanh"),
        (lambda: nn.TransformerEncoderLayer(8, 2, batch_first=False), "always batch-first"),
        (lambda: F.label_smoothed_kl(X, [1, 2]), r"targets must have shape \(2, 3\)"),
        (lambda: F.label_smoothed_kl(np.ones((1, 2)), [1]), "no token to smooth"),
        (
            lambda: F.scaled_dot_product_attention(X, MEMORY, X),
            r"v must have shape \(..., 4, d_v\)",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mt.InputError, match=message):
        mistake()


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


def test_a_layer_takes_a_list_an_empty_batch_and_a_function_as_its_activation():
    layer = nn.TransformerEncoderLayer(8, 2, 4, activation=F.relu, norm_first=True)
    assert layer(X.tolist()).dtype == np.float32
    assert layer(X[:0]).shape == (0, 3, 8)
