import numpy as np
import pytest
import torch

import minitransformer as mt
from benchmarks.torch_model import TorchTransformer
from minitransformer import explain, nn
from minitransformer.nn import functional as F

from ..helpers import assert_close, padded_ids, small_model
from ..nn.samples import X

SRC, TGT = padded_ids([5, 3]), padded_ids([4, 4], 1)


def test_a_summary():
    model = small_model()
    rows = {row["module"]: row for row in explain.summary(model, SRC, TGT, depth=3)}
    assert rows["(all)"]["parameters"] == sum(
        x.numel() for x in TorchTransformer(model.config).parameters()
    )
    row = rows["encoder.layers.1.linear1"]
    assert (row["output"], row["parameters"]) == ((2, 5, 24), 16 * 24 + 24)
    assert model.training


def test_attention_weights_match_torch(device):
    model = small_model(dropout=0.5)
    twin, expected = TorchTransformer(model.config).load(model.state_dict()).eval(), {}
    for name, module in twin.named_modules():
        if isinstance(module, torch.nn.MultiheadAttention):
            kind = "cross" if "multihead" in name else name.partition(".")[0]

            def hook(module, args, options, _, kind=kind):
                options |= {"need_weights": True, "average_attn_weights": False, "is_causal": False}
                expected.setdefault(kind, []).append(module.forward(*args, **options)[1])

            module.register_forward_hook(hook, with_kwargs=True)
    twin(torch.tensor(SRC), torch.tensor(TGT))
    found = explain.attention_weights(model.to(device), SRC, TGT)
    assert found.keys() == {"encoder", "decoder", "cross"}
    for kind, weights in found.items():
        assert_close(weights, torch.stack(expected[kind]))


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


class ByHand(nn.Module):
    def __init__(self, softmax=F.softmax):
        self.softmax = softmax

    def forward(self, x, mask=None):
        return (self.softmax(x[:, None] @ x[:, None].swapaxes(2, 3)) @ x[:, None])[:, 0]


def test_attention_written_by_hand_keeps_its_place_or_the_maps_go_by_name():
    model, x = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1), 3), np.eye(4)[None]
    names = [f"layers.{i}.self_attn" for i in range(3)]
    model.layers[1].self_attn = ByHand()
    by_name = explain.attention_weights(model, x, by_module=True)
    assert list(by_name) == names
    assert_close(explain.attention_weights(model, x)["encoder"], np.stack([*by_name.values()]), 0)

    model.layers[1].self_attn = ByHand(lambda x: x.exp() / x.exp().sum(-1, keepdims=True))
    assert list(explain.attention_weights(model, x)) == names[::2]
    model.layers[1] = ByHand()
    assert list(explain.attention_weights(model, x)) == [names[0], "layers.1", names[2]]
    mixed = nn.Sequential(nn.MultiheadAttention(4, 1), ByHand())
    assert set(explain.attention_weights(mixed, x)) == {"encoder", "0", "1"}
