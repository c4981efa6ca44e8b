"""Right gradients that finite differences can hardly see. Each is (forward, backward, inputs)."""

import numpy as np

from benchmarks.gradient_cases import sigmoid, softmax


def cross_entropy(logits, labels):
    return -np.log(softmax(logits)[range(len(labels)), labels]).mean()


def faint_net(rng, layers=6, width=4):
    """Its slopes are near 1e-11, and its last ReLUs are about that near to their kinks."""
    x, labels = rng.standard_normal((6, width)), rng.integers(0, width, 6)
    inputs = [[0.01 * rng.standard_normal((width, width)), np.zeros(width)] for _ in range(layers)]

    def states(layers):
        found = [x]
        for i, (w, b) in enumerate(layers):
            found.append((np.maximum(found[-1], 0) if i else x) @ w + b)
        return found

    def backward(g, *layers):
        hs, grads = states(layers), []
        grad = g * (softmax(hs[-1]) - np.eye(width)[labels]) / len(x)
        for i in reversed(range(len(layers))):
            grads.append([(np.maximum(hs[i], 0) if i else x).T @ grad, grad.sum(0)])
            grad = grad @ layers[i][0].T * (hs[i] > 0)
        return grads[::-1]

    return lambda *layers: cross_entropy(states(layers)[-1], labels), backward, inputs


def float32_state(rng):
    """A recurrent net, in which only the path through the state is rounded."""

    def states(w, xs):
        found = [np.zeros(3)]
        for x in xs:
            found.append(np.tanh(found[-1].astype(np.float32) @ w) + sigmoid(x))
        return found

    def backward(g, w, xs):
        hs, dw, dxs = states(w, xs), 0, []
        for h, x in zip(hs[-2::-1], xs[::-1], strict=True):
            dxs.append(g * sigmoid(x) * (1 - sigmoid(x)))
            inner = g * (1 - np.tanh(h @ w) ** 2)
            dw, g = dw + np.outer(h, inner), w @ inner
        return dw, np.array(dxs[::-1])

    return lambda w, xs: states(w, xs)[-1], backward, [*map(rng.standard_normal, [(3, 3), (5, 3)])]


def fixed_point(rng):
    def solve(w, b):
        z = np.zeros(3)
        while abs((new := np.tanh(w @ z + b)) - z).max() > 1e-7:
            z = new
        return new

    def backward(g, w, b):
        slope = 1 - (z := solve(w, b)) ** 2
        inner = slope * np.linalg.solve(np.eye(3) - (slope[:, None] * w).T, g)
        return np.outer(inner, z), inner

    w = rng.standard_normal((3, 3))
    return solve, backward, [0.7 * w / np.linalg.norm(w, 2), 0.3 * rng.standard_normal(3)]


def bisection(rng):
    def root(a):
        low, high = 0 * a, 0 * a + 4
        while (high - low).max() > 1e-7:
            is_over = (middle := (low + high) / 2) ** 3 > a
            low, high = np.where(is_over, low, middle), np.where(is_over, middle, high)
        return low

    return root, lambda g, a: g / (3 * root(a) ** 2), [rng.uniform(1, 9, 3)]


def one_minus_cos(rng):
    x = rng.standard_normal(4) * 10 ** rng.uniform(-9, -3)
    return lambda x: 1 - np.cos(x), lambda g, x: g * np.sin(x), [x]


def confident(rng):
    def log_softmax(x):
        x = x - x.max(-1, keepdims=True)
        return x - np.log(np.exp(x).sum(-1, keepdims=True))

    logits = rng.standard_normal((2, 3)) + np.array([rng.uniform(15, 45), 0, 0])
    return (
        lambda x: -log_softmax(x)[:, 0].sum(),
        lambda g, x: g * (softmax(x) - [1, 0, 0]),
        [logits],
    )


def float32_output(rng):
    x = rng.standard_normal(4)
    return lambda x: np.sin(x).astype(np.float32), lambda g, x: g * np.cos(x), [x]


def faint_in_float32(rng):
    """A step of 1e-6 does not change its value at all."""

    def forward(x):
        return float((1 + 6e-5 * np.sin(x)).astype(np.float32).sum(dtype=float))

    return forward, lambda g, x: g * 6e-5 * np.cos(x), [rng.uniform(-1, 1, 3)]


CASES = [faint_net, float32_state, fixed_point, bisection, one_minus_cos, confident]
CASES += [float32_output, faint_in_float32]
