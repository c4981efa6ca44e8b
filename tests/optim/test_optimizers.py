import numpy as np
import pytest
import safetensors.numpy
import torch

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.nn import functional as F
from minitransformer.optim.optimizers import Optimizer
from minitransformer.support import backend

from ..helpers import assert_close, leaf
from ..nn.samples import X, mlp


@pytest.mark.parametrize("max_norm", [None, 0.5, 1e6])
def test_groups_clipping_and_missing_gradients_match_torch(device, max_norm):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in [(3, 50), (), (70_000,)]]
    ours = [leaf(x, device) for x in arrays]
    theirs = [torch.tensor(x, requires_grad=True) for x in arrays]

    def groups(xs):
        return [{"params": xs[:2]}, {"params": xs[2], "lr": 0.3}]

    adam = optim.Adam(groups(ours), 0.01, max_grad_norm=max_norm)
    torch_adam = torch.optim.Adam(groups(theirs), 0.01, (0.9, 0.98), 1e-9)
    for step in range(4):
        adam.zero_grad()
        torch_adam.zero_grad()
        for a, b in list(zip(ours, theirs, strict=True))[step % 2 :]:
            grad = np.asarray(rng.standard_normal(a.shape) * 10**step)
            a.grad, b.grad = backend.to_device(grad, device), torch.tensor(grad)
        if max_norm:
            torch.nn.utils.clip_grad_norm_(theirs, max_norm)
        adam.step()
        torch_adam.step()
    for a, b in zip(ours, theirs, strict=True):
        assert_close(a, b, 1e-11)


def test_float16_weights_get_float32_moments(device):
    x = leaf([1.0], device, np.float16)
    (x * 1e-4).sum().backward()  # whose square is 0 in float16
    optim.Adam([x], 0.25).step()
    assert x.item() == 0.75


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (lambda x: [], "no parameters"),
        (lambda x: [x * 2], "only leaves"),
        (lambda x: x, "not one Tensor"),
        (lambda x: [{"params": [x], "rate": 1}], "a group holds"),
        (lambda x: [{"params": [x], "lr": 1}, {"params": [x], "lr": 2}], "two groups"),
    ],
)
def test_mistakes_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        optim.Adam(params(leaf([1.0])), 0.1)


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_named_and_changes_no_weight(device, kind, bad):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).to(device)
    optimizer, before = kind(model.parameters(), 0.1, max_grad_norm=1.0), model.state_dict()
    model(mt.tensor([1.0, 2.0], device=device)).sum().backward()
    model[1].bias.grad[0] = bad
    with pytest.raises(mt.InputError, match=r"1\.bias"):
        optimizer.step()
    assert all(np.array_equal(x, before[name]) for name, x in model.state_dict().items())
    assert optimizer.steps == 0 and not optimizer.state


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


@pytest.mark.parametrize("rate", [-0.1, np.inf, np.nan])
def test_a_schedule_that_goes_wrong_changes_no_weight(rate):
    w = leaf([1.0])
    optimizer, w.grad = optim.SGD([w], lambda step: 0.25 if step == 1 else rate), np.ones(1)
    optimizer.step()
    with pytest.raises(mt.InputError, match=f"lr must be finite .* not {rate}"):
        optimizer.step()
    assert (w.item(), optimizer.steps) == (0.75, 1)


def test_an_optimizer_must_define_its_update():
    w = leaf([1.0])
    w.grad = np.ones(1)
    with pytest.raises(NotImplementedError):
        Optimizer([w], 0.1, 0.0, None).step()
