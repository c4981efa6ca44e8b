"""Right and wrong gradients that are hard for a checker to tell apart. Model-written and labelled.

Each is a name, a forward and a backward on NumPy arrays, and the inputs.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Case(NamedTuple):
    name: str
    forward: Any
    backward: Any
    inputs: list[np.ndarray]
    is_right: bool


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    exps = np.exp(x - x.max(-1, keepdims=True))
    return exps / exps.sum(-1, keepdims=True)


def through_softmax(g, x):
    return softmax(x) * (g - (g * softmax(x)).sum(-1, keepdims=True))


def normalised(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def through_norm(g, x, terms=1):
    n = normalised(x)
    return (g - g.mean() - terms * n * (g * n).mean()) / np.sqrt(x.var() + 1e-5)


def elementwise(rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    """A name, f, its slope, a plausible wrong slope, and the inputs."""

    def between(low, high):
        return rng.uniform(low, high, 4)

    def off(slope, factor):
        return slope, lambda x: factor * slope(x)

    normal, exp, cos = rng.standard_normal(4), np.exp, np.cos
    yield "log near 0 and 1", np.log, *off(lambda x: 1 / x, 1.001), np.array([0.9999, 0.0001])
    yield "log near 1e-9", np.log, *off(lambda x: 1 / x, 0.999), between(1, 9) * 1e-9
    yield "1/x near 1e-6", lambda x: 1 / x, *off(lambda x: -1 / x**2, -1), between(1, 3) * 1e-6
    yield "sqrt near 1e-14", np.sqrt, *off(lambda x: 0.5 / x**0.5, 2), between(1, 9) * 1e-14
    yield "cube near 1e10", lambda x: x**3, *off(lambda x: 3 * x**2, 1.001), normal * 1e10
    yield "exp near -50", exp, exp, lambda x: 0 * x, between(-52, -48)
    yield "exp near 500", exp, *off(exp, 1.001), between(490, 510)
    yield "1e-20 sin", lambda x: 1e-20 * np.sin(x), *off(lambda x: 1e-20 * cos(x), -1), normal
    yield "sin(1e6 x)", lambda x: np.sin(1e6 * x), *off(lambda x: 1e6 * cos(1e6 * x), 1.01), normal
    yield "sin near 1e7", np.sin, *off(cos, 1.01), 1e7 + normal
    yield "1e10 + tanh", lambda x: 1e10 + np.tanh(x), *off(lambda x: np.cosh(x) ** -2, 1.1), normal
    yield (
        "tan near its pole",
        np.tan,
        *off(lambda x: cos(x) ** -2, 1.01),
        np.pi / 2 - between(1, 5) * 1e-7,
    )
    yield (
        "arccos near 1",
        np.arccos,
        *off(lambda x: -(((1 - x) * (1 + x)) ** -0.5), -1),
        1 - between(1, 5) * 1e-9,
    )
    yield "softplus near -28", lambda x: np.log(1 + exp(x)), *off(sigmoid, 2), between(-29, -27)
    yield "1 - cos near 1e-5", lambda x: 1 - cos(x), *off(np.sin, 0.5), between(1, 5) * 1e-5
    yield "tanh near 12", np.tanh, lambda x: 1 - np.tanh(x) ** 2, lambda x: 0 * x, between(11, 13)
    yield (
        "sigmoid near -25",
        sigmoid,
        lambda x: sigmoid(x) * sigmoid(-x),
        lambda x: exp(x) * (x > -25),
        np.array([-26, -30, -24.0]),
    )
    yield "abs 1e-8 from its kink", abs, np.sign, np.ones_like, np.array([1e-8, -2e-8, 1.0])
    yield (
        "relu 1e-9 from its kink",
        lambda x: np.maximum(x, 0),
        lambda x: x > 0,
        lambda x: x > -1e-6,
        np.array([1e-9, -1e-9, 1]),
    )
    yield (
        "clip near its bound",
        lambda x: np.clip(x, -1, 1),
        lambda x: abs(x) < 1,
        lambda x: abs(x) < 1.001,
        np.array([1 + 1e-7, 1 - 1e-7, 0.3]),
    )
    yield (
        "floor near a jump",
        lambda x: x * np.floor(x),
        np.floor,
        np.round,
        np.array([3 - 1e-8, 2 + 1e-8, 1.2]),
    )
    yield (
        "x log x near 0",
        lambda x: x * np.log(x),
        lambda x: np.log(x) + 1,
        np.log,
        between(1, 9) * 1e-10,
    )
    yield (
        "through float32",
        lambda x: np.sin(x.astype(np.float32)).astype(float),
        *off(cos, 1.05),
        normal,
    )
    yield (
        "a narrow bump",
        lambda x: exp(-1e12 * x * x),
        *off(lambda x: -2e12 * x * exp(-1e12 * x * x), 0.5),
        normal * 1e-6,
    )


def others(rng: np.random.Generator) -> Iterator[tuple[Any, ...]]:
    """A name, f, its backward, a plausible wrong backward, and the one input."""
    normal, scales = rng.standard_normal(5), np.array([1e-5, 1e-2, 1, 1e2, 1e5])
    matrix = rng.standard_normal((3, 3))
    yield (
        "saturated softmax",
        softmax,
        through_softmax,
        lambda g, x: g * softmax(x) * (1 - softmax(x)),
        np.array([40, 15, 14.0, 0]),
    )
    yield (
        "softmax around 1e8",
        softmax,
        through_softmax,
        lambda g, x: -through_softmax(g, x),
        1e8 + normal,
    )
    yield (
        "softmax's sum",
        lambda x: softmax(x).sum(),
        lambda g, x: through_softmax(g + 0 * x, x),
        lambda g, x: g * softmax(x),
        normal,
    )
    yield (
        "layer norm around 1e7",
        normalised,
        through_norm,
        lambda g, x: through_norm(g, x, 0),
        1e7 + normal,
    )
    yield (
        "layer norm of 1e-6",
        normalised,
        through_norm,
        lambda g, x: g / np.sqrt(x.var() + 1e-5),
        1e-6 * normal,
    )
    yield (
        "beside an output of 1e8",
        lambda x: np.stack([1e8 * x, np.sin(x)]),
        lambda g, x: 1e8 * g[0] + g[1] * np.cos(x),
        lambda g, x: 1e8 * g[0],
        normal,
    )
    yield (
        "beside a term of 1e8",
        lambda x: 1e8 * x[0] + x[1:].sum(),
        lambda g, x: g * np.array([1e8, 1, 1, 1, 1]),
        lambda g, x: g * np.array([1e8, 1, 1, 1, 0]),
        normal,
    )
    yield (
        "squares of all sizes",
        lambda x: x @ x,
        lambda g, x: 2 * g * x,
        lambda g, x: 2 * g * x * (abs(x) > 0.1),
        scales,
    )
    yield (
        "a product of tiny factors",
        np.prod,
        lambda g, x: g * x.prod() / x,
        lambda g, x: g * x.prod() * x,
        normal * 1e-8,
    )
    yield (
        "a norm of 1e-10",
        np.linalg.norm,
        lambda g, x: g * x / np.linalg.norm(x),
        lambda g, x: g * x / (np.linalg.norm(x) + 1e-12),
        normal * 1e-10,
    )
    yield (
        "a tied maximum",
        np.max,
        lambda g, x: g * (x == 2) / 2,
        lambda g, x: g * (x == 2),
        np.array([2, -1, 2.0]),
    )
    yield (
        "a near tie in a sort",
        np.sort,
        lambda g, x: g[x.argsort().argsort()],
        lambda g, x: g[x.argsort()],
        np.array([1 + 1e-9, 3, 1, 0.5]),
    )
    yield (
        "a masked output",
        lambda x: np.where(normal > 0, x * x, -np.inf),
        lambda g, x: 2 * g * x * (normal > 0),
        lambda g, x: 2 * g * x + 1e-3,
        abs(normal) + 1,
    )
    yield (
        "a nearly singular inverse",
        np.linalg.inv,
        lambda g, x: -np.linalg.inv(x).T @ g @ np.linalg.inv(x).T,
        lambda g, x: -np.linalg.inv(x) @ g @ np.linalg.inv(x),
        np.outer(normal[:3], normal[2:]) + 1e-6 * matrix,
    )
    yield (
        "a running sum of all sizes",
        np.cumsum,
        lambda g, x: np.cumsum(g[::-1])[::-1],
        lambda g, x: np.cumsum(g),
        scales * 1e4,
    )
    yield (
        "a chaotic map",
        lambda x: np.cos(2.0**25 * np.arccos(x)),
        lambda g, x: g * 2.0**25 * np.sin(2.0**25 * np.arccos(x)) / np.sqrt(1 - x * x),
        lambda g, x: g * 2.0**24 * np.sin(2.0**25 * np.arccos(x)) / np.sqrt(1 - x * x),
        np.tanh(normal) / 2,
    )


def cases(seed: int = 0) -> Iterator[Case]:
    rng = np.random.default_rng(seed)
    for name, f, *slopes, x in elementwise(rng):
        for slope, is_right in zip(slopes, (True, False), strict=True):
            yield Case(name, f, lambda g, x, slope=slope: (g * slope(x),), [x], is_right)
    for name, f, *pullbacks, x in others(rng):
        for pull, is_right in zip(pullbacks, (True, False), strict=True):
            yield Case(name, f, lambda g, x, pull=pull: (pull(g, x),), [x], is_right)
