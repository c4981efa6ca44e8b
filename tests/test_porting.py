"""Each claim that docs/pytorch.md makes of PyTorch and of us, and the names that match torch's."""

import types

import numpy as np
import pytest
import torch

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.autograd.habits import SPELLINGS
from minitransformer.nn import functional as F

from .helpers import ROOT, assert_close, leaf, small_model

TF = torch.nn.functional
X = np.random.default_rng(0).standard_normal((2, 6, 4)).astype("f")
OURS, THEIRS = mt.tensor(X[0]), torch.tensor(X[0])


def stepped(library, make):
    """A weight of 1, after a step with a gradient of 1."""
    weight = library.nn.Parameter(library.tensor([1.0]))
    optimizer = make(weight)
    weight.sum().backward()
    optimizer.step()
    return weight.item()


def attentions():
    theirs = torch.nn.MultiheadAttention(4, 2, batch_first=True)
    (ours := nn.MultiheadAttention(4, 2)).load_state_dict(theirs.state_dict())
    return ours, theirs, torch.tensor(X)


def decay():
    def group(weight):
        return [{"params": [weight], "weight_decay": 1.0}]

    assert stepped(torch, lambda x: torch.optim.Adam(group(x), 0.1)) == pytest.approx(0.9)
    decoupled = stepped(torch, lambda x: torch.optim.AdamW(group(x), 0.1))
    assert stepped(mt, lambda x: optim.Adam(group(x), 0.1)) == pytest.approx(decoupled)


def sgd():
    assert torch.optim.SGD([THEIRS], 0.1, 0.0, 0.5).defaults["dampening"] == 0.5
    theirs = stepped(torch, lambda x: torch.optim.SGD([x], 0.1, weight_decay=0.5))
    assert stepped(mt, lambda x: optim.SGD([x], 0.1, 0.0, 0.5)) == pytest.approx(theirs)


def largest():
    assert_close(OURS.max(0), THEIRS.max(0).values)


def repeat():
    assert_close(np.tile(OURS, (2, 1)), THEIRS.repeat(2, 1))
    assert_close(OURS.repeat(2, 1), THEIRS.repeat_interleave(2, 1))


def variance():
    assert_close(OURS.var(), THEIRS.var(correction=0))
    assert_close(OURS.std(ddof=1), THEIRS.std())


def split():
    assert len(np.split(OURS, 2)) == 2
    assert_close(mt.stack(np.split(OURS, range(2, len(OURS), 2))), torch.stack(THEIRS.split(2)))


def ones():
    assert (mt.tensor(np.ones(4)) * OURS).dtype == np.float64
    assert mt.tensor(np.ones(3, np.float32)).dtype == torch.ones(3).numpy().dtype


def pair():
    ours, theirs, x = attentions()
    assert_close(ours(X, X, X)[0], theirs(x, x, x)[0][0].detach())


def namespace():
    ours, theirs = nn.Module(), torch.nn.Module()
    theirs.parts = torch.nn.ModuleDict({"a": torch.nn.Linear(1, 1)})
    ours.parts = types.SimpleNamespace(a=nn.Linear(1, 1))
    assert not ours.parameters()
    ours.parts = vars(ours.parts)
    assert list(ours.state_dict()) == list(theirs.state_dict())


def fourth():
    (ours, theirs, x), real = attentions(), np.arange(6) < np.array([[6], [4]])
    assert_close(
        ours(X, X, X, real[:, None, None]), theirs(x, x, x, torch.tensor(~real))[0].detach()
    )


SILENT = [decay, sgd, largest, repeat, variance, split, ones, pair, namespace, fourth]


@pytest.mark.parametrize("row", SILENT)
def test_a_silent_difference(row):
    row()


def test_each_silent_difference_has_its_test():
    table = (ROOT / "docs/pytorch.md").read_text("utf-8").partition("| Call |")[2]
    assert table.partition("\n\n")[0].count("\n") - 1 == len(SILENT)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_the_first_tables_norms_dropout_weights_and_axes():
    theirs = torch.nn.Transformer(4, 2, 1, 1, 8, dropout=0.3)
    layer = theirs.encoder.layers[0]
    assert not layer.norm_first and theirs.encoder.norm and not theirs.batch_first
    assert layer.dropout.p == layer.dropout1.p == layer.self_attn.dropout == 0.3
    assert layer.self_attn.in_proj_weight.shape == nn.MultiheadAttention(4, 2).in_proj_weight.shape
    assert layer.linear1.weight.abs().max() <= (6 / (4 + 8)) ** 0.5
    assert not any(isinstance(x, torch.nn.Embedding) for x in theirs.modules())
    assert not small_model(norm_first=False).encoder.norm and small_model().generator.bias is None
    assert_close(nn.LayerNorm(4)(OURS), TF.layer_norm(THEIRS, [4]))


def test_the_first_tables_masks_and_smoothing():
    mask, x = np.tril(np.ones((6, 6), bool), -1), torch.tensor(X)  # the first query sees no key
    expected = TF.scaled_dot_product_attention(x, x, x, torch.tensor(mask))
    assert_close(found := F.scaled_dot_product_attention(X, X, X, mask), expected)
    assert not found.numpy()[:, 0].any()
    ids = np.array([1, 2, 3, 1, 2, 3])
    expected = TF.cross_entropy(THEIRS, torch.tensor(ids), label_smoothing=0.1)
    assert_close(F.cross_entropy(OURS, np.eye(4)[ids] * 0.9 + 0.1 / 4), expected)
    target = torch.tensor(np.where(np.eye(4)[ids], 0.9, [0, 0.05, 0.05, 0.05]), dtype=THEIRS.dtype)
    expected = TF.kl_div(THEIRS.log_softmax(1), target, reduction="batchmean")
    assert_close(F.label_smoothed_kl(OURS, ids), expected)


def agree(ours, theirs, device, *arrays):
    xs, ys = [leaf(x, device) for x in arrays], [torch.tensor(x).requires_grad_() for x in arrays]
    assert_close(found := ours(*xs), (expected := theirs(*ys)).detach())
    found.sin().sum().backward()
    expected.sin().sum().backward()
    for x, y in zip(xs, ys, strict=True):
        assert_close(x.grad, y.grad)


@pytest.mark.simulated
@pytest.mark.filterwarnings("ignore:reduction. 'mean'")
@pytest.mark.parametrize("how", ["mean", "sum", "none"])
def test_the_losses_on_log_probabilities(plain_device, how):
    ids, p = np.array([[0, 3, -100, 1, 1, 2]] * 2), np.where(X > 0, X, 0)
    agree(
        lambda x: F.nll_loss(x, ids, reduction=how),
        lambda x: TF.nll_loss(x.transpose(1, 2), torch.tensor(ids), reduction=how),
        *(plain_device, X),
    )
    how = "batchmean" if how == "sum" else how
    agree(
        lambda x: F.kl_div(x, p, how),
        lambda x: TF.kl_div(x, torch.tensor(p), reduction=how),
        *(plain_device, X),
    )
    options = {"reduction": how, "log_target": True}
    ours, theirs = (lambda x, t, f=f: f(x, t, **options) for f in (F.kl_div, TF.kl_div))
    agree(ours, theirs, plain_device, X[0], X[1])


@pytest.mark.simulated
def test_index_add_adds_once_for_each_repeat(plain_device):
    rows = [0, 5, 0]
    agree(
        lambda x, y: mt.index_add(x, rows, y),
        lambda x, y: x.index_add(0, torch.tensor(rows), y),
        *(plain_device, X[0], X[1, :3]),
    )
    assert_close(mt.index_add(leaf([[0.0, 0]], plain_device), (0, [1, 1]), 2), [[0, 4]])


def test_a_hint_gives_what_torch_gives():
    with pytest.raises(AttributeError, match=r"optimizer\.lr"):
        _ = optim.SGD(nn.Linear(1, 1).parameters(), 0.1).param_groups
    with pytest.raises(TypeError, match=r"mt\.index_add\. No gradient flows"):
        OURS[0] = 0
    names = {"np": np, "mt": mt, "x": OURS, "size": 4, "axis": 0, "shape": 3, "k": 2}
    names |= {"classes": 3, "ids": [2, 0]}
    for owner, name, expected in (
        (OURS, "split", THEIRS.split(4)[1]),
        (mt, "ones", torch.ones(3)[1]),
        (F, "one_hot", TF.one_hot(torch.tensor([2, 0])).float()[1]),
    ):
        with pytest.raises(AttributeError, match="PyTorch's spelling"):
            getattr(owner, name)
        found = eval(SPELLINGS[f".{name}"].partition(";")[0], names)[1]
        assert_close(found, expected)
        assert found.dtype == np.float32
    exec(SPELLINGS[".topk"].replace(", and ", "; found = "), names)
    assert_close(names["found"], THEIRS.topk(2).values)
