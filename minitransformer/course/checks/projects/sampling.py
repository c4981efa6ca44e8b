"""Project sampling. Only a real KV cache can go on from one that the grader made."""

import copy
import functools
from typing import Any
from unittest import mock

import numpy as np

from ..layers import probabilities
from ..tools import call, checks, expect, expect_call, expect_true, is_same, trying
from .gpt import PARTS, SIZES, reference, some_weights


def filtered(logits: Any, temperature: float = 1, top_k: Any = None, top_p: Any = None) -> Any:
    p = probabilities(logits.astype(float) / (temperature or 1))
    ranked = sorted(range(len(p)), key=lambda token: -logits[token])[: top_k if temperature else 1]
    result, whole = np.zeros(len(p)), p[ranked].sum()
    for token in ranked:
        result[token] = p[token]
        if top_p is not None and result.sum() >= top_p * whole:
            break
    return result / result.sum()


@checks("sampling", "probabilities")
def the_distribution(_: Any, sampling: Any) -> None:
    usual, tied = np.log([0.1, 0.4, 0.06, 0.29, 0.15]), np.array([0.0, 1, 1, 0, 1, 1] * 9)
    nucleus = "keep the token that takes the sum to top_p, and then scale the sum to 1"
    order = "temperature comes first, then top-k, then top-p on what top-k has scaled to sum to 1"
    large = "subtract the largest logit before exp; −∞ has probability 0"
    cases: list[tuple[Any, ...]] = [
        *((usual, t, None, None, "take the softmax of logits / temperature") for t in (1, 0.5, 3)),
        (usual, 0, None, None, "a temperature of 0 gives all to the likeliest token"),
        *((usual, 1, k, None, "keep the k likeliest, or all there are") for k in (2, 1, 5, 9)),
        *((usual, 1, None, p, nucleus) for p in (0.75, 0.5, 0.1, 0.0, 0.99, 1.0)),
        (np.zeros(4), 1, None, 0.5, "a sum that is exactly top_p is enough; lower ids win ties"),
        *((usual, *x, order) for x in ((0.5, None, 0.75), (1, 3, 0.8), (3, 4, 0.55), (0, 2, 0.9))),
        *(
            (tied, *x, "lower ids win ties")
            for x in ((0, None, None), (1, 3, None), (1, None, 0.3))
        ),
        *((usual + x, t, None, None, large) for x, t in ((1000, 1), (-1000, 1), (0, 1e-4))),
        (np.array([1e-6, 0, 1e-6]), 1e-6, None, None, "only a temperature of exactly 0 is greedy"),
        (np.array([1, -np.inf, 0, -np.inf]), 2, 3, 1.0, large),
        (np.array([90, 91, 0], np.float32), 0.5, None, None, large),
        (np.random.default_rng(0).normal(0, 1, 3000), 1, None, 0.9, nucleus),
    ]
    for *inputs, hint in cases:
        expect_call(sampling.probabilities, inputs, filtered(*inputs), hint, tolerance=1e-5)
    rare, hint = np.array([0, -15.0, -16]), "a top_p of 1 keeps every token, however unlikely"
    expect_call(
        sampling.probabilities, [rare, 1, None, 1], filtered(rare), hint, small=True, tolerance=1e-4
    )


def expect_forward(sampling: Any, sizes: Any, ids: Any, cache: Any, hint: str, **by: Any) -> Any:
    weights, heads = some_weights(*sizes, **by), sizes[3]
    what = f"forward on {len(ids)} token(s), after {cache[0][0].shape[1] if cache else 0} cached, "
    what += f"with {heads} head(s) and {sizes[4]} block(s)"
    result = call(sampling.forward, weights, heads, ids, cache, named=what)
    expect_true(isinstance(result, tuple | list) and len(result) == 2, "return `logits, cache`")
    logits, longer = reference(weights, heads, ids, cache)
    expect(f"the logits of {what}", result[0], logits, hint, 2e-3)
    layout = "for each block, it has the keys and the values of all the tokens so far"
    expect(f"the length of the cache from {what}", len(result[1]), len(longer), layout)
    for yours, pair in zip(result[1], longer, strict=True):
        for name, x, y in zip(("keys", "values"), yours, pair, strict=True):
            expect(f"the cached {name} from {what}", x, y, layout, 2e-3)
    return result[1]


@checks("sampling", "forward")
def the_cache(_: Any, sampling: Any) -> None:
    plain = "with no cache, it is the gpt project's forward pass for one row"
    cached = "the new tokens' positions follow the cached ones, and each sees all that is before it"
    for factors, what, hint in PARTS[:-1]:
        expect_forward(sampling, SIZES[1], [1, 5, 0, 3], None, f"here {what}; {hint}", **factors)
    for sizes in SIZES:
        ids = np.random.default_rng(0).integers(0, sizes[0], sizes[1]).tolist()
        expect_forward(sampling, sizes, ids, None, plain)
        cache = expect_forward(sampling, sizes, ids[:1], None, plain)
        cache = expect_forward(sampling, sizes, ids[1:2], cache, cached)
        expect_forward(sampling, sizes, ids[2:], cache, cached)
        ours = reference(some_weights(*sizes), sizes[3], ids[::-1][:3])[1]
        ours = [(k.astype(np.float32), v.astype(np.float32)) for k, v in ours]
        hint = "all that is known of the earlier tokens must come from `cache`"
        expect_forward(sampling, sizes, ids[:2], ours, hint)

    trying("forward, as one prompt is continued in two ways")
    forward = functools.partial(sampling.forward, some_weights(*SIZES[1]), SIZES[1][3])
    kept = copy.deepcopy(first := forward([2], shared := forward([0, 1])[1])[1])
    forward([3], shared)
    expect_true(is_same(first, kept), "the second call changed the cache that the first returned")


@checks("sampling", "generate")
def the_text(_: Any, sampling: Any) -> None:
    def generate(prompt: list[int], count: int, rng: Any, **how: Any) -> list[int]:
        trying(f"generate(weights, 4, {prompt}, {count}, rng, {how or 'and the defaults'})")
        written = sampling.generate(weights, 4, given := list(prompt), count, rng, **how)
        expect_true(is_same(given, prompt), "it changed `prompt`")
        expect_true(written is not None and len(written) == count, "return just `count` new tokens")
        return list(map(int, written))

    def after(*ids: int, **how: Any) -> Any:
        return filtered(reference(weights, 4, list(ids))[0][-1], **how)

    weights, rng = some_weights(6, 30, 8, 4, 1), np.random.default_rng(0)
    weights["tokens.weight"] *= 5  # so that each token matters to the next
    weights["positions.weight"] *= 5
    weights["norm.weight"] /= 8
    for prompt, count in (([3], 1), ([3], 0), ([0, 5, 2], 27), ([4, 4, 1, 0], 9)):
        text = list(prompt)
        for _ in range(count):
            text.append(int(after(*text).argmax()))
        for how in ({"temperature": 0}, {"top_k": 1}, {"top_p": 0.0}):
            with mock.patch.object(sampling, "forward", wraps=sampling.forward) as spy:
                yours = generate(prompt, count, rng, **how)
            hint = "draw from the last position's logits, with all the options, and feed that back"
            expect(f"{count} tokens after {prompt}, with {how}", yours, text[len(prompt) :], hint)
            read = sum(len(x.kwargs.get("ids") or x.args[2]) for x in spy.call_args_list)
            expect_true(read <= len(text), f"`forward` read {read} tokens; pass it only new ones")

    first, again, other = (generate([1], 20, np.random.default_rng(x)) for x in (5, 5, 6))
    expect_true(first == again != other, "the seed of `rng` alone must decide the text")
    for how in ({}, {"temperature": 0.5, "top_k": 4, "top_p": 0.9}):
        expected = np.array([after(1, **how)[x] * after(1, x, **how) for x in range(6)])
        drawn = np.zeros((6, 6))
        for _ in range(1000):
            drawn[tuple(generate([1], 2, rng, **how))] += 1
        # Five standard deviations, so that no right answer is unlucky.
        off = abs(drawn - 1000 * expected) > 5 * (1000 * expected) ** 0.5 + 3 * (expected > 0)
        for pair in np.argwhere(off).tolist():
            found = f"it wrote {pair} {drawn[*pair]:.0f} times in 1,000"
            expect_true(False, f"{found}, where about {1000 * expected[*pair]:.0f} is right")
