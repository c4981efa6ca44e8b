"""A program whose run, stopped at step 3, is saved as tests/saved/format-4/own."""

import types
from collections import Counter, deque

import numpy as np

import minitransformer as mt
from minitransformer import nn, optim


class Net(nn.Module):
    def __init__(self):
        self.layer, self.gain, self.rng = nn.Linear(2, 1), 1.0, np.random.default_rng(0)
        self.helper = types.SimpleNamespace(recent=deque([0.0], 2))
        self.counts, self.seen, self.past, self.table = Counter(), set(), [], {}

    def forward(self, x):
        self.gain *= 0.9
        self.counts["calls"] += 1
        self.seen.add(len(self.past))
        self.past.append(np.float32(self.rng.normal()))
        self.table[len(self.past)] = np.full(2, self.past[-1])
        h = self.layer(x + sum(self.table.values())) * self.gain + sum(self.helper.recent)
        self.helper.recent.append(h.item() / 10)
        return h + self.counts["calls"] * len(self.seen) / 100


def train(out, steps, resume=False):
    mt.manual_seed(0)
    adam = optim.Adam((model := Net()).parameters(), 0.1)

    def batch(step):
        adam.lr /= 2 if step == 2 else 1
        return np.full(2, step, np.float32)

    mt.train(model, batch, lambda model, x: model(x).sum() ** 2, out, steps, adam, resume=resume)
    return model
