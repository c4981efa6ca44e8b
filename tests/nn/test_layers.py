import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import nn
from minitransformer.nn import functional as F

from ..helpers import assert_close, leaf
from .samples import MEMORY, OTHER, SEEN, X, mlp


def test_layer_norm_uses_the_population_variance(device):
    out = nn.LayerNorm(4).to(device)(mt.tensor([1.0, 0, 0, 0], device=device))
    assert_close(out, [1.732, -0.577, -0.577, -0.577], 3e-4)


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


def test_a_layer_takes_a_list_an_empty_batch_and_a_function_as_its_activation():
    layer = nn.TransformerEncoderLayer(8, 2, 4, activation=F.relu, norm_first=True)
    assert layer(X.tolist()).dtype == np.float32
    assert layer(X[:0]).shape == (0, 3, 8)


@pytest.mark.parametrize(
    "build",
    [
        mlp,
        lambda lib: lib.RMSNorm((3, 8), 0.1),
        lambda lib: lib.Sequential(lib.RMSNorm(8, elementwise_affine=False), lib.Linear(8, 1)),
        lambda lib: lib.TransformerEncoderLayer(**BLOCK, activation="gelu", bias=False),
        lambda lib: lib.TransformerEncoderLayer(**BLOCK, activation=lib.functional.silu),
        lambda lib: lib.TransformerEncoderLayer(**BLOCK, activation=lib.Tanh()),
    ],
)
def test_a_layer_has_torchs_keys_and_values(device, build):
    torch.manual_seed(0)
    ours, theirs = build(nn).astype(np.float64).to(device), build(torch.nn).double()
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert_close(ours(leaf(X, device)), theirs(torch.tensor(X)), 1e-11)


def test_a_function_that_is_named_as_ours_is_still_the_users():
    def relu(x):
        return 0 * x

    layer = nn.TransformerEncoderLayer(**BLOCK, activation=relu)
    assert not layer.feed_forward(mt.tensor(X)).numpy().any()


def test_the_tanh_form_of_gelu_is_torchs(device):
    expected = torch.nn.functional.gelu(torch.tensor(X), approximate="tanh")
    assert_close(F.gelu_tanh(leaf(X, device)), expected, 1e-12)
