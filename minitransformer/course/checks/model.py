"""Stages 10 to 13: the Transformer, its training, decoding, and a published model."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from .tools import checks, expect, expect_call, listed, normal, part_of

CAUSAL = np.tri(3, dtype=bool)
PASS_THE_CACHE = "pass `cache=cache` on to attention"


@checks(10, "sinusoids")
def positions(mt: Any) -> None:
    hint = "features 2i and 2i + 1 are the sine and cosine of one angle, p / 10000^(2i/d)"
    for d, rates in ((4, [1, 1, 0.01, 0.01]), (3, [1, 1, 10000 ** (-2 / 3)])):
        places = np.array([[0, 1, 50]])
        expected = np.sin(places[..., None] * rates + np.array([0, np.pi / 2] * 2)[:d])
        yours = mt.nn.positions.sinusoids(places, d)
        expect(f"sinusoids({listed(places, d)})", yours, expected, hint, 1e-4)
    expect("its dtype", yours.dtype.name, "float32", "float64 would widen the whole model")


def a_layer(mt: Any, kind: str, **options: Any) -> tuple[Any, Any, Any]:
    """With every weight different, so that no two norms can be swapped; and two inputs."""
    mt.manual_seed(0)
    layer = getattr(mt.nn, f"Transformer{kind}Layer")(4, 2, 6, **{"dropout": 0.0} | options)
    for parameter in layer.astype(np.float64).parameters():
        parameter.data += mt.support.streams.generator().normal(0, 0.3, parameter.shape)
    x, memory = map(mt.tensor, normal((1, 3, 4), (1, 2, 4)))
    return layer, x, memory


def expect_same(what: str, yours: Any, expected: Any, hint: str) -> None:
    """`yours` must have the value of `expected`, and a graph."""
    expect(what, yours, expected.numpy(), hint)
    hint = "work on Tensors throughout: `.data` and `.numpy()` cut the graph"
    expect(f"whether {what} has a gradient", getattr(yours, "requires_grad", False), True, hint)


@checks(10, "Layer.residual")
def residuals(mt: Any) -> None:
    hint = "pre-norm adds to x itself, not to norm(x); dropout is on the sublayer, in training"
    for first, training in itertools.product((False, True), repeat=2):
        layer, x, _ = a_layer(mt, "Encoder", dropout=0.5, norm_first=first)
        norm, drop = layer.train(training).norm2, mt.nn.Dropout(0.5).train(training)
        mt.manual_seed(1)
        expected = x + drop(np.sin(norm(x))) if first else norm(x + drop(np.sin(x)))
        mt.manual_seed(1)  # for the same dropout
        what = f"residual({listed(x.data)}, sin, norm), norm_first={first}, training={training}"
        expect_same(what, layer.residual(x, np.sin, norm), expected, hint)


@checks(10, "Layer.feed_forward")
def the_network(mt: Any) -> None:
    hint = "use the layer's own activation and activation_dropout, between the two products only"
    for training in (False, True):
        layer, x, _ = a_layer(mt, "Encoder", activation=np.sin, activation_dropout=0.5)
        mt.manual_seed(1)
        expected = layer.linear2(mt.nn.Dropout(0.5).train(training)(np.sin(layer.linear1(x))))
        mt.manual_seed(1)  # for the same dropout
        what = f"feed_forward({listed(x.data)}), with sin as the activation and training={training}"
        expect_same(what, layer.train(training).feed_forward(x), expected, hint)


def expect_layer(mt: Any, run: Any, x: Any, expected: Any) -> Any:
    """`run(x, mask)` must be right on the whole of x, and token by token. Returns the cache."""
    hint = "give each sublayer its own norm and mask, and the x that `residual` hands it"
    expect_same(f"a layer on {listed(x.data)}", run(x, CAUSAL), expected, hint)
    with mt.no_grad():
        cache = mt.nn.Cache()
        steps = mt.concatenate([run(x[:, t : t + 1], None, cache=cache) for t in range(3)], 1)
    expect("the same input, a token at a time", steps, expected.numpy(), PASS_THE_CACHE)
    return cache


@checks(10, "TransformerEncoderLayer.forward")
def an_encoder_layer(mt: Any) -> None:
    layer, x, _ = a_layer(mt, "Encoder", norm_first=True)
    y = x + layer.self_attn(layer.norm1(x), mask=CAUSAL)
    expect_layer(mt, layer, x, y + layer.feed_forward(layer.norm2(y)))


@checks(10, "TransformerDecoderLayer.forward")
def a_decoder_layer(mt: Any) -> None:
    layer, x, memory = a_layer(mt, "Decoder", norm_first=True)
    seen = np.array([[True, False]])
    y = x + layer.self_attn(layer.norm1(x), mask=CAUSAL)
    y = y + layer.multihead_attn(layer.norm2(y), memory, mask=seen)
    y = y + layer.feed_forward(layer.norm3(y))
    cache = expect_layer(mt, lambda x, mask, **rest: layer(x, memory, mask, seen, **rest), x, y)
    kept = layer.multihead_attn in cache.source
    expect("whether the memory's keys are cached", kept, True, f"{PASS_THE_CACHE}, both times")


@checks(11, "adam")
def adams_steps(mt: Any) -> None:
    arrays = [np.array([x]) for x in (1.0, 4.0, 1.0, 0.96)]
    options = {"scale": 0.5, "lr": 0.1, "betas": (0.5, 0.8), "eps": 0.2, "step": 2}
    call = f"adam({listed(*arrays, **options)})"
    mt.optim.rules.adam(*arrays, **options)
    weight, grad, mean, square = arrays
    expect(f"grad after {call}", grad, np.array([4.0]), "leave the gradient as it was")
    expect(f"mean after {call}", mean, np.array([1.5]), "in place, β₁·mean + (1 − β₁)·grad·scale")
    expect(f"square after {call}", square, np.array([1.568]), "in place, with β₂ and (grad·scale)²")
    expected = 1 - 0.1 * (1.5 / 0.75) / ((1.568 / 0.36) ** 0.5 + 0.2)
    hint = "correct both averages' bias, dividing each by its 1 − β^step; ε goes outside the root"
    expect(f"weight after {call}", weight, np.array([expected]), hint)


@checks(11, "noam_rate")
def the_schedule(mt: Any) -> None:
    hint = "it is factor / √d_model times the smaller of step / warmup^1.5 and 1 / √step"
    for step, expected in ((1, 0.0625), (4, 0.25), (25, 0.1)):
        expect_call(mt.optim.noam_rate, [step, 16, 2.0, 4], expected, hint)


@checks(12, "length_penalty")
def the_penalty(mt: Any) -> None:
    hint = "it is ((offset + length) / (offset + 1))^α"
    expect_call(mt.decoding.beam.length_penalty, [7, 2.0, 5.0], 4.0, hint)
    expect_call(mt.decoding.beam.length_penalty, [9, 0.5, 0.0], 3.0, hint)


class Successors:
    """A Decoder for which token t's likeliest successor is t + its sentence's stride."""

    def __init__(self, strides: list[int], tempting: int | None = None) -> None:
        self.strides, self.tempting = np.array(strides), tempting

    def step(self, tokens: np.ndarray) -> np.ndarray:
        hint = "give one token for each sentence that you have not dropped with `select`"
        expect("the shape given to step", np.shape(tokens), (len(self.strides), 1), hint)
        logits = np.eye(7)[(np.asarray(tokens)[:, 0] + self.strides) % 7] - 3
        if self.tempting is not None:
            logits[:, self.tempting] = 5
        return logits

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        self.strides = self.strides[sentences]


def greedily(mt: Any, decoder: Any, limits: list[int], *special: Any) -> list[list[int]]:
    """What the student's `greedy` writes, as plain lists."""
    written = mt.decoding.greedy.greedy(decoder, np.array(limits), *special)
    return [list(map(int, tokens)) for tokens in written]


@checks(12, "greedy")
def decoding(mt: Any) -> None:
    special = mt.support.tokens.Special(start=0, end=6, never=(0,))
    for strides, limits, tempting, expected, hint in (
        ([2], [9], None, [[2, 4]], "feed each token back, and leave out the start and end tokens"),
        ([1], [3], None, [[1, 2, 3]], "stop when a sentence has `limits[i]` tokens"),
        ([3, 1, 2], [9, 4, 1], None, [[3], [1, 2, 3, 4], [2]], "each sentence ends by itself"),
        ([2], [9], 0, [[2, 4]], "set the logits of `special.never` to −∞"),
    ):
        what = f"counting up in steps of {strides}, with limits {limits} and {special}"
        expect(what, greedily(mt, Successors(strides, tempting), limits, special), expected, hint)
    yours = greedily(mt, Successors([1, 1]), [1, 1], special._replace(start=np.array([2, 3])))
    hint = "np.full takes one token or one a row"
    expect("one step from the start tokens [2, 3]", yours, [[3], [4]], hint)


@checks(12, "")
def the_copy_task(mt: Any) -> None:
    mt.manual_seed(0)
    rng, model = np.random.default_rng(0), mt.Transformer(mt.Config.preset("toy", vocab_size=14))
    adam = mt.optim.Adam(
        model.parameters(), lambda n: mt.optim.noam_rate(n, 64, 0.3, 50) * min(1, 3 - n / 100)
    )
    for _ in range(300):
        digits = rng.integers(4, 14, (32, 5))
        adam.zero_grad()
        model.loss(digits, np.insert(digits, 0, 1, 1), np.insert(digits, 5, 2, 1)).backward()
        adam.step()
    digits = rng.integers(4, 14, (200, 5))
    written = greedily(mt, mt.decoding.cache.CachedDecoder(model, digits), [9] * 200)
    right = sum(tokens == row for tokens, row in zip(written, digits.tolist(), strict=True))
    hint = "each part passed alone, so look for one that works only on the shapes that were checked"
    expect("the share of 200 new sequences that your model copies", right / 200, 1.0, hint, 0.05)


def published(mt: Any, folder: Path) -> list[int]:
    """The grader has saved a model's settings and weights. The student's engine runs them."""
    about = json.loads((folder / "model.json").read_bytes())
    about_to_load = part_of(mt.nn, "module_extras", "module").about_to_load
    with mt.support.modes.temporarily(about_to_load, True):
        model = mt.LanguageModel(mt.Config(**about["config"]))
    with np.load(folder / "weights.npz") as weights:
        model.load_state_dict(dict(weights), assign=True)
    decoder = mt.decoding.prompts.PromptDecoder(model, [about["prompt"]])
    special = mt.support.tokens.Special(int(decoder.start[0]), -1, ())
    (written,) = greedily(mt, decoder, [len(about["expected"])], special)
    hint = "look for a rule that overflows, or that works only on the shapes that were checked"
    expect(f"the tokens after {about['prompt']}", written, about["expected"], hint)
    return written
