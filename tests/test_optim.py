import numpy as np
import pytest
import torch

from minitransformer import optim
from minitransformer.optim.muon import Muon, orthogonalise
from minitransformer.support import backend

from .helpers import assert_close, host, leaf


def test_the_noam_schedule():
    assert optim.noam_rate(1, 512) == pytest.approx(1.7469e-7, 1e-4)
    assert max(range(1, 900), key=lambda step: optim.noam_rate(step, 64, warmup=400)) == 400
    with pytest.raises(ValueError, match="count from 1"):
        optim.noam_rate(0, 512)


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


@pytest.mark.parametrize("shape", [(2, 6, 9), (1, 9, 6), (3, 5, 5)])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(plain_device, shape):
    x = (
        np.random.default_rng(0).standard_normal(shape)
        * np.logspace(-6, 2, shape[0])[:, None, None]
    )
    u, _, v = np.linalg.svd(x, full_matrices=False)
    sizes = u.mT @ host(orthogonalise(backend.to_device(x, plain_device))) @ v.mT
    diagonal = np.diagonal(sizes, axis1=1, axis2=2)
    assert_close(sizes, diagonal[..., None] * np.eye(min(shape[1:])), 1e-9)
    assert diagonal.min() > 0.68 and diagonal.max() < 1.21
    assert not host(orthogonalise(backend.to_device(x * 0, plain_device))).any()


def test_muon_steps_as_torchs_does_and_leaves_the_rest_to_adamw(device):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) * 0.1 for shape in [(48, 16), (24, 8), (5, 4)]]
    ours = [leaf(x, device) for x in arrays]
    theirs = [torch.tensor(x, requires_grad=True) for x in (*np.split(arrays[0], 3), *arrays[1:])]
    options = {"lr": 0.05, "weight_decay": 0.5}
    muon = Muon(ours, matrices={ours[0]: 3, ours[1]: 1}, **options)
    torchs = [
        torch.optim.Muon(theirs[:4], adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(theirs[4:], **options),
    ]
    for _ in range(4):
        grads = [rng.standard_normal(x.shape) for x in arrays]
        for x, grad in zip(ours, grads, strict=True):
            x.grad = backend.to_device(grad, device)
        for x, grad in zip(theirs, (*np.split(grads[0], 3), *grads[1:]), strict=True):
            x.grad = torch.tensor(grad)
        for optimizer in (muon, *torchs):
            optimizer.step()
    assert_close(ours[0], torch.cat(theirs[:3]), 3e-3)  # torch orthogonalises in bfloat16
    assert_close(ours[1], theirs[3], 3e-3)
    assert_close(ours[2], theirs[4], 1e-11)
