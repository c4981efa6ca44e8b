"""An optimizer is one update rule. This one is Lion, checked against the same rule in torch."""

import numpy as np
import torch

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.nn import functional as F

STEPS = 1000


class Lion(optim.Optimizer):
    """Every weight moves by the same amount. Only the direction comes from the gradient."""

    averages = ("mean",)

    def update(self, weight, grad, state, lr, decay):
        weight -= lr * (np.sign(0.9 * state["mean"] + 0.1 * grad) + decay * weight)
        state["mean"] += 0.01 * (grad - state["mean"])


def batch(step):
    x = np.random.default_rng(step).uniform(-3, 3, (64, 1))
    return x, np.sin(x)


def loss(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


mt.manual_seed(0)
model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 1)).astype("float64")
start = model.state_dict()
lion = Lion(model.parameters(), lr=0.002, weight_decay=0.1)
history = mt.train(model, batch, loss, "runs/lion", STEPS, lion)

# The same training, in torch.
w1, b1, w2, b2 = theirs = [torch.tensor(x, requires_grad=True) for x in start.values()]
means = [torch.zeros_like(w) for w in theirs]
for step in range(1, STEPS + 1):
    x, y = map(torch.tensor, batch(step))
    grads = torch.autograd.grad((((x @ w1.T + b1).tanh() @ w2.T + b2 - y) ** 2).mean(), theirs)
    for w, mean, grad in zip(theirs, means, grads, strict=True):
        w.data.mul_(1 - 0.002 * 0.1).add_(grad.lerp(mean, 0.9).sign(), alpha=-0.002)
        mean.lerp_(grad, 0.01)

pairs = zip(model.parameters(), theirs, strict=True)
gap = max(np.abs(ours.numpy() - w.detach().numpy()).max() for ours, w in pairs)
print(f"loss {history[0]['loss']:.3f} to {history[-1]['loss']:.5f}; {gap:.0e} from torch's weights")
