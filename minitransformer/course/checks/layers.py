"""Stages 6 to 9: an MLP, and each layer's rule."""

from typing import Any

import numpy as np

from .tools import checks, expect, expect_call, expect_rule, listed, normal, part_of


def probabilities(x: np.ndarray, axis: int = -1) -> np.ndarray:
    return np.exp(x - np.logaddexp.reduce(x, axis, keepdims=True))


@checks(6, "linear")
def a_linear_layer(mt: Any) -> None:
    hints = "y = x·Wᵀ + b", "dx = dy·W, dW = dyᵀ·x and db = Σ dy; flatten x's leading axes first"
    for shape, outputs in (((2, 2), 2), ((2, 2, 3), 2)):
        x, weight, bias = normal(shape, (outputs, shape[-1]), (outputs,))
        product = np.einsum("...i,oi->...o", x, weight)
        expect_rule(mt.nn.rules.linear, [x, weight, bias], product + bias, hints)
        expect_rule(mt.nn.rules.linear, [x, weight, None], product, hints)


@checks(6, "xavier_uniform")
def initial_weights(mt: Any) -> None:
    def drawn(seed: int) -> Any:
        mt.manual_seed(seed)
        return mt.nn.layers.xavier_uniform(200, 400)

    weights, hint = drawn(0), "numbers uniform in ±b have variance b²/3, so b = √(6 / (in + out))"
    expect("the shape of xavier_uniform(200, 400)", weights.shape, (200, 400), "it is (out, in)")
    figures = np.array([weights.min(), weights.max(), weights.std()])
    expected = np.array([-0.1, 0.1, 300**-0.5])
    expect("its least, its greatest and its deviation", figures, expected, hint, 0.02)
    repeats = [np.array_equal(weights, drawn(seed)) for seed in (0, 1)]
    expect("whether seeds 0 and 1 repeat seed 0", repeats, [True, False], "use streams.generator()")


@checks(6, "sgd")
def descent(mt: Any) -> None:
    hint = "in place, as with `-=`: v ← momentum·v + grad, then w ← w − lr·v"
    for velocity, expected in ((None, [0.8, 2.0]), (np.array([4.0]), [0.6, 2.0, 4.0])):
        arrays = [np.array([1.0]), np.array([2.0]), None if velocity is None else velocity + 0]
        what = f"the arguments after sgd({listed(*arrays, lr=0.1, momentum=0.5)})"
        mt.optim.rules.sgd(*arrays, lr=0.1, momentum=0.5)
        expect(what, np.concatenate([x for x in arrays if x is not None]), np.array(expected), hint)
    weight, velocity = np.zeros(1), np.zeros(1)
    for _ in range(2):
        mt.optim.rules.sgd(weight, np.ones(1), velocity, lr=1.0, momentum=0.5)
    what = "a weight after two steps with grad 1, lr 1 and momentum 0.5"
    expect(what, weight, np.array([-2.5]), hint)


@checks(6, "")
def an_mlp_learns(mt: Any) -> None:
    mt.manual_seed(0)
    nn, x = mt.nn, np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32)
    y = np.array([[0.0], [1], [1], [0]])
    model = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 1))
    sgd = mt.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    for _ in range(400):
        sgd.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        sgd.step()
    hint = "each part passed alone, so look for one that changes an array that it was given"
    expect("an MLP trained on XOR, rounded", model(x).numpy().round(), y, hint)


def softmax_check(name: str, of_probabilities: Any, hint: str) -> None:
    @checks(7, name)
    def check(mt: Any) -> None:
        rule, (x,) = getattr(mt.nn.rules, name), normal((3, 3))
        for axis in (-1, 0):
            hints = "sum along `axis`, with keepdims=True", f"{hint}, summing along `axis`"
            expect_rule(rule, [x], of_probabilities(probabilities(x, axis)), hints, axis=axis)
        huge = np.array([[1000.0, 0.0], [-1000.0, -1000.0]])
        expected = {"softmax": [[1, 0], [0.5, 0.5]], "log_softmax": [[0, -1000], [np.log(0.5)] * 2]}
        advice = "subtract each row's own maximum first, and take no log of a probability"
        expect(f"{name}({listed(huge)})", rule(huge, axis=-1)[0], np.array(expected[name]), advice)


softmax_check("softmax", lambda p: p, "dx = p·(dp − Σ p·dp)")
softmax_check("log_softmax", np.log, "dx = dy − p·Σ dy")


@checks(7, "label_smoothed_kl")
def the_loss(mt: Any) -> None:
    def label_smoothed_kl(logits: Any, *, ids: Any, smoothing: float) -> Any:
        target = part_of(mt.nn, "smoothing", "losses").SmoothedTarget(ids, 4, smoothing, 0)
        return mt.nn.rules.label_smoothed_kl(logits, target=target)

    (logits,), t = normal((3, 4)), np.array([[0.1, 0.8, 0.1], [0.1, 0.1, 0.8]])  # without padding
    expected = (t * np.log(t / probabilities(logits)[:2, 1:])).sum() / 2
    hints = (
        "a row's loss is −target.entropy − target.dot(log_p); zero the rows of padding, which is "
        "id 0, and divide the sum by target.tokens",
        "it is p − t, zero for padding, times grad / target.tokens",
    )
    ids = np.array([2, 3, 0])
    expect_rule(label_smoothed_kl, [logits], expected, hints, ids=ids, smoothing=0.2)


@checks(8, "layer_norm")
def normalising(mt: Any) -> None:
    hints = (
        "along the last axis, divide by √(variance + ε), where the variance divides by n",
        "dx has three terms, in which dn = dy·w; dw = dy·n, and db = dy",
    )
    for shape in ((2, 3), (2, 1, 4)):
        x, weight, bias = normal(shape, shape[-1:], shape[-1:])
        n = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)
        expect_rule(mt.nn.rules.layer_norm, [x, weight, bias], n * weight + bias, hints, eps=0.1)


@checks(8, "dropout")
def dropping_out(mt: Any) -> None:
    (x,) = normal((2, 6))
    hints = "use keep_mask with the seed, and divide by 1 − rate", "use the same mask and scale"
    for rate, seed in ((0.25, 1), (0.5, 2), (0.0, 0)):
        keep = mt.support.streams.keep_mask(seed, rate, x.shape, "cpu")
        expect_rule(mt.nn.rules.dropout, [x], x * keep / (1 - rate), hints, rate=rate, seed=seed)


@checks(9, "causal_mask")
def seeing_the_past(mt: Any) -> None:
    mask, expected = mt.nn.masks.causal_mask(3), np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1]], bool)
    expect("causal_mask(3)", mask, expected, "row i is True from column 0 to column i itself")
    expect("its dtype", mask.dtype.name, "bool", "a mask of floats would be added to the scores")


def weights_of(q: np.ndarray, k: np.ndarray, visible: Any = True) -> np.ndarray:
    scores = np.einsum("...qd,...kd->...qk", q, k) * q.shape[-1] ** -0.5
    return probabilities(np.where(visible, scores, -np.inf))


@checks(9, "attention_weights")
def scores(mt: Any) -> None:
    q, k = normal((2, 2, 4), (2, 3, 4))
    scaling = "divide the scores by √d_k, q's last axis, and normalise over keys"
    masking = "add the mask's bias before the softmax, so that rows sum to 1"
    for visible, hint in ((np.ones((2, 3), bool), scaling), (np.tri(2, 3, dtype=bool), masking)):
        yours = mt.nn.rules.attention_weights(q, k, mt.nn.Mask(visible))
        what = f"attention_weights({listed(q, k, visible)})"
        expect(what, yours, weights_of(q, k, visible), hint)
    yours = mt.nn.rules.attention_weights(q, k, mt.nn.Mask(np.zeros((2, 3), bool)))
    expect("queries that see no key", yours, np.zeros((2, 2, 3)), "use softmax_or_zeros")


@checks(9, "attention")
def averaging(mt: Any) -> None:
    def attention(q: Any, k: Any, v: Any, *, causal: bool, rate: float) -> Any:
        mask = mt.nn.Mask(after=0 if causal else None)
        return mt.nn.rules.attention(q, k, v, mask=mask, rate=rate, seed=3)

    q, k, v = normal((2, 3, 2), (2, 3, 2), (2, 3, 3))
    for causal, rate, hint in (
        (False, 0.0, "dQ = dS·K/√d_k, dK = dSᵀ·Q/√d_k and dV = Pᵀ·dO, in that order"),
        (True, 0.0, "a hidden key has P = 0, and needs no care"),
        (False, 0.5, "dV uses P after dropout; the softmax rule uses P before it"),
    ):
        weights = weights_of(q, k, np.tri(3, dtype=bool) | (not causal))
        weights = weights * mt.support.streams.keep_mask(3, rate, weights.shape, "cpu") / (1 - rate)
        hints = "O = dropout(P)·V, with P from attention_weights", hint
        expect_rule(attention, [q, k, v], weights @ v, hints, causal=causal, rate=rate)


SIDE_BY_SIDE = np.arange(18.0).reshape(1, 3, 6)
BY_HEAD = np.stack([SIDE_BY_SIDE[..., :3], SIDE_BY_SIDE[..., 3:]], axis=1)


@checks(9, "split_heads")
def splitting(mt: Any) -> None:
    hint = "reshape to (batch, length, heads, d_k), and only then move the heads in front"
    expect_call(mt.nn.rules.split_heads, [SIDE_BY_SIDE, 2], BY_HEAD, hint)


@checks(9, "merge_heads")
def merging(mt: Any) -> None:
    hint = "move the heads back behind the length before you reshape"
    expect_call(mt.nn.rules.merge_heads, [BY_HEAD], SIDE_BY_SIDE, hint)
