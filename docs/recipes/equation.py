"""Solves y′ = −2ty with y(0) = 1, by training a network y(t) whose derivative fits the equation."""

import numpy as np

import minitransformer as mt
from minitransformer import nn, optim
from minitransformer.nn import functional as F

mt.manual_seed(0)
network = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))
adam = optim.Adam(network.parameters(), lambda step: optim.cosine_rate(step, 0.05, 10, 600))
t = mt.tensor(np.linspace(0, 2, 40)[:, None], dtype=np.float32)


def y(t):
    return 1 + t * network(t)  # which is 1 at 0, whatever the weights


for _ in range(600):
    adam.zero_grad()
    # Each y depends on one t, so the gradient of their sum holds every slope.
    slope = mt.grad(lambda t: y(t).sum())(t)
    F.mse_loss(slope, -2 * t * y(t)).backward()
    adam.step()
gap = abs(y(t) - np.exp(-t * t)).max().item()
print(f"the solution is within {gap:.0e} of the exact one")
