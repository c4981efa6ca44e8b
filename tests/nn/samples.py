"""Small inputs for layers, and a model that both we and torch can build."""

import numpy as np

RNG = np.random.default_rng(0)
X, MEMORY, OTHER = (RNG.standard_normal((2, n, 8)) for n in (3, 4, 4))
SEEN = np.array([[1, 1, 1, 1], [1, 1, 0, 0]], bool)


def mlp(lib):
    activations = lib.ReLU(), lib.GELU(), lib.GELU("tanh"), lib.SiLU(), lib.Tanh(), lib.Sigmoid()
    return lib.Sequential(lib.Linear(8, 5), lib.RMSNorm(5), *activations, lib.Linear(5, 2))
