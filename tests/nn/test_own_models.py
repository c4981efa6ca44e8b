"""A learner's own model: the usual layers, Module's extras, saving, and looking inside."""

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch

import minitransformer as mt
from minitransformer import explain, nn, optim
from minitransformer.nn import functional as F
from minitransformer.support import backend

from ..helpers import assert_close, leaf

X = np.random.default_rng(0).standard_normal((2, 3, 8))
BLOCK = {"dim_feedforward": 12, "dropout": 0.0, "batch_first": True}


def mlp(lib):
    activations = lib.ReLU(), lib.GELU(), lib.GELU("tanh"), lib.SiLU(), lib.Tanh(), lib.Sigmoid()
    return lib.Sequential(lib.Linear(8, 5), lib.RMSNorm(5), *activations, lib.Linear(5, 2))


@pytest.mark.parametrize(
    "build",
    [
        mlp,
        lambda lib: lib.RMSNorm((3, 8), 0.1),
        lambda lib: lib.Sequential(lib.RMSNorm(8, elementwise_affine=False), lib.Linear(8, 1)),
        lambda lib: lib.TransformerEncoderLayer(8, 2, **BLOCK, activation="gelu", bias=False),
        lambda lib: lib.TransformerEncoderLayer(8, 2, **BLOCK, activation=lib.functional.silu),
        lambda lib: lib.TransformerEncoderLayer(8, 2, **BLOCK, activation=lib.Tanh()),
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

    layer = nn.TransformerEncoderLayer(8, 2, **BLOCK, activation=relu)
    assert not layer.feed_forward(mt.tensor(X)).numpy().any()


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


def test_sequential_is_a_sequence_and_prints():
    model = nn.Sequential({"first": nn.Linear(2, 3), "act": nn.ReLU()}).append(nn.Dropout(0.2))
    assert len(model) == 3 and model[0] is model.first and list(model[1:]) == [model.act, model[-1]]
    assert [name for name, _ in model.named_modules()] == ["", "first", "act", "2"]
    assert repr(nn.Sequential(model[:2])).splitlines() == [
        "Sequential(",
        "  (0): Sequential(",
        "    (first): Linear(weight=(3, 2), bias=(3,))",
        "    (act): ReLU()",
        "  )",
        ")",
    ]


def test_a_hook_sees_a_call_and_may_change_its_output():
    layer, seen, x = nn.Tanh(), [], mt.tensor([0.0])
    layer.register_forward_hook(lambda module, inputs, out: seen.append((module, *inputs)))
    handle = layer.register_forward_hook(lambda module, inputs, out: out + 1)
    assert layer(x).item() == 1
    handle.remove()
    assert layer(x).item() == 0 and seen == [(layer, x)] * 2


def test_a_buffer_moves_and_is_saved_but_is_not_trained(plain_device):
    model = nn.Sequential(nn.Linear(1, 1, bias=False))
    model[0].register_buffer("count", np.array(3))
    model[0].register_buffer("scratch", mt.tensor([1.0]), persistent=False)
    model[0].count = model[0].count + 1
    model.astype(np.float64).to(plain_device)
    assert model[0].scratch.dtype == np.float64 and model[0].count.device == model[0].weight.device
    assert len(model.parameters()) == 1 and model.state_dict()["0.count"] == 4
    mismatch = model.load_state_dict({"0.count": 9, "other": 1}, strict=False)
    assert mismatch == (["0.weight"], ["other"]) and model[0].count.item() == 9


def test_bfloat16_weights_load_from_torch_and_from_numpy():
    theirs, ours = torch.nn.Linear(2, 2).bfloat16(), nn.Linear(2, 2)
    ours.load_state_dict(theirs.state_dict())
    ours.load_state_dict({k: x.astype(ml_dtypes.bfloat16) for k, x in ours.state_dict().items()})
    assert_close(ours.weight, theirs.weight.float(), 0)


OPTIMIZERS = {
    "SGD": {},
    "SGD with momentum": {"momentum": 0.9, "weight_decay": 0.1},
    "Adam": {"betas": (0.8, 0.9), "eps": 1e-6},
    "AdamW": {},
    "AdamW with more decay": {"weight_decay": 0.5},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_steps_as_torchs_does(device, name):
    rng = np.random.default_rng(0)
    ours, theirs = [leaf(x, device) for x in X], [torch.tensor(x, requires_grad=True) for x in X]

    def build(lib, xs, **more):
        groups = [{"params": xs[:1]}, {"params": xs[1:], "lr": 0.3, "weight_decay": 0.0}]
        return getattr(lib, name.split()[0])(groups, 0.1, **OPTIMIZERS[name], **more)

    optimizer, twin = build(optim, ours, max_grad_norm=5.0), build(torch.optim, theirs)
    for step in range(4):
        for i, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            grad = None if step == i else rng.standard_normal(a.shape)
            a.grad, b.grad = (
                (None, None) if step == i else (backend.to_device(grad, device), torch.tensor(grad))
            )
        norm = torch.nn.utils.clip_grad_norm_(theirs, 5.0)
        optimizer.step()
        twin.step()
        assert_close(optimizer.grad_norm, norm, 1e-11)
    assert_close(mt.stack(ours), torch.stack(theirs), 1e-11)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_script_saves_and_continues_bit_for_bit(tmp_path, device, name):
    def start():
        model = mlp(nn).to(device)
        model.spare = nn.Parameter([1.0])
        rate = lambda step: optim.cosine_rate(step, 0.1, 2, 6)  # noqa: E731
        return model, getattr(optim, name.split()[0])(model.parameters(), rate, **OPTIMIZERS[name])

    def train(model, optimizer):
        for _ in range(3):
            optimizer.zero_grad()
            x = mt.tensor(X, dtype=np.float32, device=device)
            F.cross_entropy(model(x), [[0, 1, 1]] * 2).backward()
            optimizer.step()
        return model.state_dict()

    first, second = start(), start()
    train(*first)
    for saved, fresh in zip(first, second, strict=True):
        safetensors.numpy.save_file(saved.state_dict(), tmp_path / "state")
        fresh.load_state_dict(safetensors.numpy.load_file(tmp_path / "state"))
    expected = train(*first)
    assert all(np.array_equal(x, expected[key]) for key, x in train(*second).items())
    with pytest.raises(mt.InputError, match="unexpected keys"):
        optim.SGD(first[0].parameters()[:1], 0.1).load_state_dict(first[1].state_dict())


def test_the_cosine_schedule():
    rates = [optim.cosine_rate(step, 1.0, 2, 6, 0.2) for step in (1, 2, 4, 6, 9)]
    assert rates == pytest.approx([0.5, 1, 0.6, 0.2, 0.2])


class Own(nn.Module):
    def __init__(self, attend):
        self.body, self.attend = nn.Sequential(nn.Linear(8, 8), nn.Tanh()), attend

    def forward(self, x):
        x = self.body(x)
        return {"out": self.attend(x), "state": x}


@pytest.mark.parametrize(
    ("attend", "kind"),
    [
        (lambda x: F.scaled_dot_product_attention(x, x, x), "attention"),
        (lambda x: F.softmax(x @ x.swapaxes(1, 2) / 8**0.5) @ x, "softmax"),
    ],
)
def test_explain_works_on_any_module(attend, kind):
    model = Own(attend)
    state = model(X)["state"].numpy()
    expected = F.softmax(state @ state.swapaxes(1, 2) / 8**0.5)
    ((found, weights),) = explain.attention_weights(model, X).items()
    assert found == kind
    assert_close(weights[0], expected)
    rows = explain.summary(model, X)
    assert [row["module"] for row in rows] == ["(all)", "body", "body.0", "body.1"]
    assert rows[0]["output"] == {"out": X.shape, "state": X.shape}
    assert "body.1 = Tanh(body.0)" in str(explain.model_graph(model, X))
    with pytest.raises(mt.InputError, match="no attention"):
        explain.attention_weights(model.body, X)
