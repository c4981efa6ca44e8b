import numpy as np
import pytest
import torch

from minitransformer.optim.muon import Muon, orthogonalise
from minitransformer.support import backend

from ..helpers import assert_close, host, leaf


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


def test_muon_clips_every_gradient_and_gives_each_group_its_own_rate():
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in [(4, 6), (6, 4), (5,)]]
    options = [{"lr": 0.1, "weight_decay": 0.0}, {"lr": 0.3, "weight_decay": 0.5}, {"lr": 0.2}]
    together, alone = ([leaf(x) for x in arrays] for _ in range(2))
    groups = [{"params": x, **own} for x, own in zip(together, options, strict=True)]
    muons = [Muon(groups, 1.0, matrices=dict.fromkeys(together[:2], 1), max_grad_norm=1.0)]
    for x, own in zip(alone, options, strict=True):
        muons.append(Muon([x], matrices=dict.fromkeys(alone[:2], 1), **own))
    for size in (100, 1, 10):  # one step would not show it, since an update has a fixed size
        grads = [size * rng.standard_normal(x.shape) for x in arrays]
        norm = np.sqrt(sum((grad * grad).sum() for grad in grads))
        for x, y, grad in zip(together, alone, grads, strict=True):
            x.grad, y.grad = grad, grad / norm
        for muon in muons:
            muon.step()
    for x, y in zip(together, alone, strict=True):
        assert_close(x, y, 1e-6)
