"""Stages 6 to 8: an MLP, and the rules of the losses, LayerNorm and dropout."""

from typing import Any

import numpy as np

from . import tools
from .rules import RANKS, ZEROS, Rule
from .tools import call, checks, expect, expect_true, formula, listed, normal, trying, with_zeros

HUGE = "subtract the maximum along the axis before exp, and take no log of a probability"


def log_probabilities(x: np.ndarray, axis: int = -1) -> np.ndarray:
    shifted = x - x.real.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def probabilities(x: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.exp(log_probabilities(x, axis))


def normalised(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, eps: float) -> np.ndarray:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + eps) * weight + bias


@checks(6, "linear")
def a_linear_layer(mt: Any) -> None:
    def reference(x: np.ndarray, weight: np.ndarray, bias: Any) -> np.ndarray:
        return x @ weight.T + (0 if bias is None else bias)

    hints = "y = x·Wᵀ + b", "dx = dy·W, dW = dyᵀ·x and db = Σ dy"
    rule = Rule(mt, mt.nn.rules.linear, reference, *hints)
    for shape in ((2, 2), (1, 3), (2, 2, 3), (3,), (2, 1, 2, 3), (2, 1)):
        for outputs in (2, 1):
            x, weight, bias = normal(shape, (outputs, shape[-1]), (outputs,))
            rule.check([x, weight, bias], "" if len(shape) == 2 else RANKS)
            rule.check([x, weight, None], "`bias` is None here")
    rule.check([*with_zeros(*normal((3, 2), (2, 2))), np.zeros(2)], "a new layer's bias is all 0")


@checks(6, "xavier_uniform")
def initial_weights(mt: Any) -> None:
    def drawn(seed: int, *shape: int) -> Any:
        mt.manual_seed(seed)
        return call(mt.nn.layers.xavier_uniform, *shape)

    hint = formula("numbers uniform in ±b have variance b²/3, so b = √(6 / (fan_in + fan_out))")
    for shape in ((200, 400), (901, 100), (1, 80000)):
        weights, bound = drawn(0, *shape), (6 / sum(shape)) ** 0.5
        what = f"xavier_uniform{shape}"
        expect(f"the shape of {what}", np.shape(weights), shape, "it is (fan_out, fan_in)")
        quartiles = np.quantile(weights, [0, 0.25, 0.5, 0.75, 1])
        if abs(quartiles / bound - np.linspace(-1, 1, 5)).max() > 0.02:
            expect(f"the quartiles of {what}", quartiles, np.linspace(-bound, bound, 5), hint)
        expect_true(len(np.unique(weights)) > 0.9 * weights.size, "draw each number by itself")
    small = np.array([drawn(seed, 2, 3) for seed in range(300)])
    expect("the largest of many xavier_uniform(2, 3)", abs(small).max(), 1.2**0.5, hint, 0.01)
    first, second = drawn(0, 3, 3), mt.nn.layers.xavier_uniform(3, 3)
    repeats = [np.array_equal(first, x) for x in (drawn(0, 3, 3), drawn(1, 3, 3), second)]
    with mt.support.streams.using(0):
        is_current = np.array_equal(first, mt.nn.layers.xavier_uniform(3, 3))
    what = "whether it is the same with the same seed, with another seed, and on the next call"
    expect(what, repeats, [True, False, False], "draw from streams.generator()")
    expect_true(is_current, "the generator may change, so call streams.generator() each time")


def gradients(shape: tuple[int, ...]) -> list[np.ndarray]:
    """One for each step of an optimizer: ordinary, partly 0, all 0, huge, tiny and ordinary."""
    a, b, c = normal(shape, shape, shape, seed=5)
    return [np.asarray(x) for x in (a, *with_zeros(b), 0 * a, 1e6 * c, 1e-12 * a, b)]


@checks(6, "sgd")
def descent(mt: Any) -> None:
    for momentum, shape in ((x, y) for x in (0.0, 0.5, 0.9) for y in ((2,), (2, 1, 2), ())):
        (weight,), velocity = normal(shape), np.zeros(shape) if momentum else None
        step = "v ← momentum·v + grad, and then w ← w − lr·v" if momentum else "w ← w − lr·grad"
        for lr, grad in zip((0.1, 0.0, 0.5, 0.01, 2.0, 0.1), gradients(shape), strict=True):
            v = grad if velocity is None else np.asarray(momentum * velocity + grad)
            expected, options = np.asarray(weight - lr * v), {"lr": lr, "momentum": momentum}
            what = trying(f"sgd({listed(weight, grad, velocity, **options)})", weight)
            mt.optim.rules.sgd(weight, handed := grad.copy(), velocity, **options)
            hint = f"{step}; change the arrays in place, as `-=` does"
            expect(f"grad after {what}", handed, grad, "leave the gradient as it was")
            expect(f"velocity after {what}", velocity, v if momentum else None, hint)
            expect(f"weight after {what}", weight, expected, hint)


@checks(6, "")
def an_mlp_learns(mt: Any) -> None:
    mt.manual_seed(0)
    nn, x = mt.nn, np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    y = np.array([[0.0], [1], [1], [0]])
    what = trying("an MLP that is trained on XOR")
    model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
    sgd = mt.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for _ in range(400):
        sgd.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        sgd.step()
    hint = "each part passed alone, so look for one that works only on the inputs that were checked"
    expect(f"{what}, rounded", model(x).numpy().round(), y, hint)


def softmax_check(name: str, reference: Any, slope: str) -> None:
    @checks(7, name)
    def check(mt: Any) -> None:
        hints = "sum along `axis`, with keepdims=True", f"{slope}, summing along `axis`"
        rule = Rule(mt, getattr(mt.nn.rules, name), reference, *hints)
        for shape in ((3, 3), (3,), (2, 3, 2), (2, 1, 2, 3)):
            for axis in (-1, *range(len(shape)), -len(shape)):
                rule.check(normal(shape), "" if len(shape) == 2 else RANKS, axis=axis)
        rule.check([np.zeros((2, 3))], "all of these inputs tie", axis=-1)
        for x in ([[1000.0, 0, 999], [-1000, -1001, -1000]], [[30.0, 0, -30], [0, 100, 99]]):
            rule.check([np.array(x)], HUGE, axis=-1)
            rule.check([np.array(x).T], HUGE, axis=0)
        hint = "a mask makes scores −∞, and their probability is exactly 0"
        rule.check([np.array([[0.5, -np.inf, 1], [-np.inf, 2, -np.inf]])], hint, axis=-1)


softmax_check("softmax", probabilities, "dx = p·(dp − Σ p·dp)")
softmax_check("log_softmax", log_probabilities, "dx = dy − p·Σ dy")


@checks(7, "label_smoothed_kl")
def the_loss(mt: Any) -> None:
    def label_smoothed_kl(logits: Any, *, ids: Any, smoothing: float, pad_id: Any) -> Any:
        kind = tools.part_of(mt, "SmoothedTarget")
        target = kind(np.array(ids), logits.shape[1], smoothing, pad_id)
        return mt.nn.rules.label_smoothed_kl(logits, target=target)

    def reference(logits: Any, *, ids: Any, smoothing: float, pad_id: Any) -> Any:
        columns, real = np.arange(logits.shape[1]), np.array(ids) != pad_id
        t = (columns != pad_id) * smoothing / ((columns != pad_id).sum() - 1)
        t = np.where(columns == np.array(ids)[:, None], 1 - smoothing, t)
        terms = np.where(t > 0, t * (np.log(t) - log_probabilities(logits)), 0)
        return terms[real].sum() / max(real.sum(), 1)

    hints = (
        "a row's loss is −target.entropy − target.dot(log_p); zero the rows of padding, and "
        "divide the sum by target.tokens",
        "it is p − t, zero for padding, times grad / target.tokens",
    )
    rule = Rule(mt, label_smoothed_kl, reference, *hints)
    for ids, smoothing, pad_id, hint in (
        ([2, 3, 0], 0.2, 0, ""),
        ([0, 3, 0, 3], 0.1, 0, ""),
        ([1], 0.1, 0, "there is only one token"),
        ([2, 3, 0], 0.0, 0, "with no smoothing t has zeros, and 0·log 0 counts as 0"),
        ([2, 3, 0], 0.2, 3, "padding is id 3 here; `target` knows which id it is"),
        ([2, 3, 0], 0.2, None, "no id is padding here; `target` knows that"),
        ([0, 0], 0.1, 0, "every token is padding, so the loss is 0; `target.tokens` is never 0"),
    ):
        rule.check(normal((len(ids), 4)), hint, ids=ids, smoothing=smoothing, pad_id=pad_id)
    huge = np.array([[0, 1000.0, 0, -40], [-1000, -1000, -1001, -1030], [500, 0, 0, 0]])
    for smoothing in (0.0, 0.1):
        rule.check([huge], HUGE, ids=[2, 3, 0], smoothing=smoothing, pad_id=0)


@checks(8, "layer_norm")
def normalising(mt: Any) -> None:
    hints = (
        "along the last axis, divide by √(variance + eps), where the variance divides by d",
        "dx has three terms, in which dn = dy·w; dw = dy·n, and db = dy",
    )
    rule = Rule(mt, mt.nn.rules.layer_norm, normalised, *hints)
    for shape in ((2, 3), (3, 3), (2, 1), (2, 2, 4), (3,), (2, 1, 2, 3)):
        rule.check(normal(shape, shape[-1:], shape[-1:]), "" if len(shape) == 2 else RANKS, eps=0.1)
    x, *rest = normal((2, 4), (4,), (4,))
    rule.check(with_zeros(x, *rest), ZEROS, eps=1e-5)
    rule.check([np.ones((2, 4)), *rest], "the variance is 0 here, and only eps is left", eps=1e-5)
    rule.check([x * 1e-6, *rest], "x is tiny, so `eps` must be used just as it is given", eps=1e-12)
    hint = "the mean is far from 0, so mean(x²) − μ² rounds away the variance; subtract μ first"
    rule.in_float64([x + 1e6, *rest], hint, eps=1e-5)


@checks(8, "dropout")
def dropping_out(mt: Any) -> None:
    def reference(x: np.ndarray, rate: float, seed: int) -> np.ndarray:
        return x * mt.support.streams.keep_mask(seed, rate, x.shape, "cpu") / (1 - rate)

    hints = "use keep_mask with the seed, and divide by 1 − rate", "use the same mask and scale"
    rule = Rule(mt, mt.nn.rules.dropout, reference, *hints)
    for rate, seed in ((0.25, 1), (0.5, 2), (0.0, 0), (0.9, 2**62 + 1), (0.01, 0)):
        for shape in ((2, 6), (12,), (2, 2, 2, 3), ()):
            rule.check(normal(shape), "" if len(shape) == 2 else RANKS, rate=rate, seed=seed)
    rule.check(with_zeros(*normal((2, 6))), ZEROS, rate=0.25, seed=1)
