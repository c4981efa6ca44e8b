"""Stages 10 and 11: the Transformer's layers, and its optimizer."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from .layers import gradients
from .tools import checks, expect, expect_call, expect_true, listed, normal, note, trying

CAUSAL = np.tri(3, dtype=bool)
SEEN = np.array([[True, False, True], [True, True, False]])[:, None, None]  # as padding hides keys
PASS_THE_CACHE = "pass `cache=cache` on to attention, with the mask"


@checks(10, "sinusoids")
def positions(mt: Any) -> None:
    rule = "features 2i and 2i + 1 are the sine and cosine of one angle, p / 10000^(2i/d)"
    for places, d, hint in (
        ([[0, 1, 50]], 4, rule),
        *(([[0, 1, 50]], d, f"d_model is odd; {rule}") for d in (3, 1, 7)),
        ([[3, 0, 0], [7, 5, 2]], 6, "use the positions that are given, in each row"),
        *((x, 4, "`positions` may have any shape") for x in ([5, 2], [[[1], [2]]], 4)),
        ([40, 90], 512, rule),
        ([600, 5001, 40000], 2, "there is no largest position"),
    ):
        angles = np.array(places)[..., None] * 1e-4 ** (np.arange(d) // 2 * 2 / d)
        expected = np.sin(angles + np.pi / 2 * (np.arange(d) % 2))
        f, inputs = mt.nn.positions.sinusoids, [np.array(places), d]
        yours = expect_call(f, inputs, expected, hint, tolerance=1e-3)
        expect("its dtype", yours.dtype.name, "float32", "float64 would widen the whole model")


def a_layer(mt: Any, kind: str, training: bool, **options: Any) -> tuple[Any, Any, Any]:
    """With every weight and rate different, so that no two can be swapped; and two inputs."""
    mt.manual_seed(0)
    rates = {"dropout": 0.5, "activation_dropout": 0.25, "attention_dropout": 0.125}
    layer = getattr(mt.nn, f"Transformer{kind}Layer")(4, 2, 6, **rates | options)
    for parameter in layer.astype(np.float64).parameters():
        parameter.data += mt.support.streams.generator().normal(0, 0.3, parameter.shape)
    x, memory = (mt.tensor(x, requires_grad=True) for x in normal((2, 3, 4), (2, 3, 4)))
    return layer.train(training), x, memory


def expect_same(
    mt: Any, what: str, yours: Callable[[], Any], ours: Callable[[], Any], leaves: Any, hint: str
) -> None:
    """Both must give one value, and send one gradient to each leaf."""

    def outcome(run: Callable[[], Any]) -> list[Any]:
        mt.manual_seed(1)  # for the same dropout
        out = run()
        expect_true(out is not None, "it returned None, so a `return` is probably missing")
        expect_true(getattr(out, "requires_grad", False), f"the result has no gradient; {cut}")
        for leaf in leaves:
            leaf.grad = np.zeros(leaf.shape)
        out.backward(*normal(out.shape))
        return [out.numpy(), *(leaf.grad for leaf in leaves)]

    cut = "work on Tensors throughout, since `.data`, `.numpy()` and `.detach()` cut the graph"
    trying(what, leaves[0])
    value, *grads = outcome(ours)
    for advice in (hint, "it was right once, so it must change neither its input nor the layer"):
        out, *shares = outcome(yours)
        expect(what, out, value, advice)
        for share, grad in zip(shares, grads, strict=True):
            expect(f"a gradient of {what}", share, grad, cut)


def residual_case(mt: Any, first: bool, training: bool, rate: float) -> None:
    layer, x, _ = a_layer(mt, "Encoder", training, dropout=rate, norm_first=first)
    norm, drop, calls = layer.norm2, mt.nn.Dropout(rate).train(training), []

    def sublayer(x: Any) -> Any:
        calls.append(x)
        return np.sin(x)

    def ours() -> Any:
        return x + drop(np.sin(norm(x))) if first else norm(x + drop(np.sin(x)))

    what = f"residual(x, sin, norm), with norm_first={first}, training={training}, dropout={rate}"
    form = "x + dropout(f(norm(x)))" if first else "norm(x + dropout(f(x)))"
    hint = f"it is {form}, with the given norm, and dropout only in training"
    leaves = [x, *layer.parameters()]
    expect_same(mt, what, lambda: layer.residual(x, sublayer, norm), ours, leaves, hint)
    expect_true(len(calls) == 2, "it must call the sublayer just once, or a cache would grow twice")


@checks(10, "Layer.residual")
def residuals(mt: Any) -> None:
    for options in itertools.product((False, True), (False, True), (0.5, 0.0)):
        residual_case(mt, *options)


def network_case(mt: Any, kind: Any, training: bool, rate: float) -> None:
    layer, x, _ = a_layer(mt, "Encoder", training, activation=kind, activation_dropout=rate)
    f = kind if callable(kind) else getattr(mt.nn.functional, kind)

    def ours() -> Any:
        return layer.linear2(mt.nn.Dropout(rate).train(training)(f(layer.linear1(x))))

    what = f"feed_forward(x), with {f.__name__}, activation_dropout={rate} and training={training}"
    hint = "use the layer's own activation and activation_dropout, between the two products only"
    expect_same(mt, what, lambda: layer.feed_forward(x), ours, [x, *layer.parameters()], hint)
    calls = []
    for linear in (layer.linear1, layer.linear2):
        linear.register_forward_hook(lambda *call: calls.append(call))
    layer.feed_forward(x)
    if len(calls) < 2:
        note("feed_forward should call `self.linear1` and `self.linear2`, so that their hooks run.")


@checks(10, "Layer.feed_forward")
def the_network(mt: Any) -> None:
    for options in itertools.product(("relu", "gelu_tanh", np.sin), (False, True), (0.25, 0.0)):
        network_case(mt, *options)


def layer_case(mt: Any, kind: str, first: bool, training: bool, mask: Any, seen: Any) -> None:
    layer, x, memory = a_layer(mt, kind, training, norm_first=first)
    decodes = kind == "Decoder"

    def yours(x: Any = x, mask: Any = mask, **rest: Any) -> Any:
        return layer(x, memory, mask, seen, **rest) if decodes else layer(x, mask, **rest)

    def ours() -> Any:
        y = layer.residual(x, lambda x: layer.self_attn(x, mask=mask), layer.norm1)
        if decodes:
            y = layer.residual(y, lambda y: layer.multihead_attn(y, memory, mask=seen), layer.norm2)
        return layer.residual(y, layer.feed_forward, layer.norm3 if decodes else layer.norm2)

    masks = listed(mask=mask, memory_mask=seen) if decodes else listed(mask=mask)
    what = f"a layer with norm_first={first}, training={training}, {masks}"
    hint = "give each sublayer its own norm and mask, and the x that `residual` hands it"
    expect_same(mt, what, yours, ours, [x, memory, *layer.parameters()], hint)
    if mask is CAUSAL and not training:
        with mt.no_grad():
            cache, what = mt.nn.Cache(), trying(f"{what}, one token and then two, with a cache")
            one = yours(x[:, :1], None, cache=cache)
            steps = mt.concatenate([one, yours(x[:, 1:], CAUSAL[1:], cache=cache)], 1)
        expect(what, steps, ours().numpy(), PASS_THE_CACHE)
        is_kept = not decodes or layer.multihead_attn in cache.source
        expect_true(is_kept, "the memory's keys are not cached; both attentions take `cache=`")


def layer_check(kind: str) -> None:
    @checks(10, f"Transformer{kind}Layer.forward")
    def check(mt: Any) -> None:
        for first, training in itertools.product((True, False), (False, True)):
            for mask, seen in ((CAUSAL, SEEN), (None, None), (SEEN, None), (None, SEEN)):
                layer_case(mt, kind, first, training, mask, seen)


layer_check("Encoder")
layer_check("Decoder")


@checks(11, "adam")
def adams_steps(mt: Any) -> None:
    order = "first divide each average by its 1 − β^step, then take the root, and only then add eps"
    for shape, first, scale, lr, betas, eps in (
        ((1,), 2, 0.5, 0.1, (0.5, 0.8), 1e-9),
        ((2,), 1, 1.0, 0.1, (0.9, 0.98), 1e-9),
        ((2,), 1, 1.0, 1.0, (0.5, 0.8), 0.2),
        ((2, 1, 2), 1500, np.array(0.5), 1.0, (0.9, 0.999), 1e-9),
        ((2,), 1, 1.0, 0.0, (0.9, 0.98), 1e-9),
        ((), 1, 1.0, 0.1, (0.0, 0.9), 1e-9),
    ):
        options = {"scale": scale, "lr": lr, "betas": betas, "eps": eps}
        hint = order if eps == 1e-9 else "eps is not 1e-9 here, so use the argument"
        for grads in (gradients(shape), gradients(shape)[2:3], gradients(shape)[4:]):
            state = [*normal(shape), np.zeros(shape), np.zeros(shape)]
            for step, grad in enumerate(grads, first):
                adam_step(mt, grad, state, options | {"step": step}, hint)


def adam_step(mt: Any, grad: Any, state: list[Any], o: dict[str, Any], hint: str) -> None:
    weight, mean, square = state
    g, (beta1, beta2) = grad * o["scale"], o["betas"]
    m, v = beta1 * mean + (1 - beta1) * g, beta2 * square + (1 - beta2) * g * g
    move, correction = o["lr"] * m / (1 - beta1 ** o["step"]), (1 - beta2 ** o["step"]) ** 0.5
    w, early = (weight - move / ((v**0.5 + x * o["eps"]) / correction) for x in (correction, 1))
    what = trying(f"adam({listed(weight, grad, mean, square, **o)})", weight)
    mt.optim.rules.adam(weight, handed := grad.copy(), mean, square, **o)
    expect(f"grad after {what}", handed, grad, "leave the gradient as it was")
    expect(f"mean after {what}", mean, np.asarray(m), "in place, β₁·mean + (1 − β₁)·grad·scale")
    expect(f"square after {what}", square, np.asarray(v), "in place, with β₂ and (grad·scale)²")
    if np.allclose(weight, early, rtol=1e-12, atol=0):
        hint = "your eps is added before the bias correction, which then scales it; add it after"
    expect(f"weight after {what}", weight, np.asarray(w), f"in place; {hint}")


@checks(11, "noam_rate")
def the_schedule(mt: Any) -> None:
    hint = "it is factor / √d_model times the smaller of step / warmup^1.5 and 1 / √step"
    for d_model, factor, warmup in ((16, 2.0, 4), (512, 1.0, 4000), (7, 0.3, 1)):
        for step in (1, 3, warmup, warmup + 1, 25, 10**6, 10**10):
            expected = factor / d_model**0.5 * min(step / warmup**1.5, step**-0.5)
            inputs = [step, d_model, factor, warmup]
            expect_call(mt.optim.noam_rate, inputs, expected, hint, small=True)
