"""Stage 9: attention, its mask and its heads."""

from typing import Any

import numpy as np

from . import tools
from .rules import RANKS, ZEROS, Rule
from .tools import checks, expect, expect_call, expect_true, listed, normal, note, trying

BLIND = "a query that sees no key gets zeros, as `softmax_or_zeros` gives them"
LARGE = "these scores are far apart, so exp needs a shift, and only −∞ can hide a key"


@checks(9, "causal_mask")
def seeing_the_past(mt: Any) -> None:
    for length in (3, 1, 2, 8, 1100):
        expected = (np.arange(length) <= np.arange(length)[:, None]) * 1.0
        hint = "row i is True from column 0 to column i itself"
        mask = expect_call(mt.nn.masks.causal_mask, [length], expected, hint)
        is_boolean = isinstance(mask, np.ndarray) and mask.dtype == bool
        expect_true(is_boolean, "it must be an array of bool, as numbers are added to the scores")
        if mask.flags.writeable:
            mask[0, 0], hint = False, "its caller changed the last mask, so make a new one"
            expect_call(mt.nn.masks.causal_mask, [length], expected, hint)


def weights_of(q: np.ndarray, k: np.ndarray, array: Any = None, **band: int) -> np.ndarray:
    """Attention's weights under `Mask(array, **band)`."""
    scores, visible = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5, np.array(True)
    if array is not None:
        scores, visible = (scores, array) if array.dtype == bool else (scores + array, visible)
    ahead = np.arange(k.shape[-2]) - np.arange(q.shape[-2])[:, None] - band.get("offset", 0)
    is_in_band = (-band.get("before", np.inf) <= ahead) & (ahead <= band.get("after", np.inf))
    visible = visible & is_in_band
    top = np.where(visible, scores.real, -1e300).max(-1, keepdims=True)
    exps = np.where(visible, np.exp(np.where(visible, scores - top, 0)), 0)
    totals = exps.sum(-1, keepdims=True)
    return exps / np.where(totals == 0, 1, totals)


def cases() -> list[tuple[list[np.ndarray], dict[str, Any], str]]:
    """Q, K and V; the mask's arguments; and what is special about them."""

    def qkv(*batch: int, queries: int = 2, keys: int = 3) -> list[np.ndarray]:
        return normal((*batch, queries, 4), (*batch, keys, 4), (*batch, keys, 2))

    padding = np.array([[True, True, False], [False, True, True]])[:, None, None]
    masked = "the mask's bias goes on the scores after the scaling, and before the softmax"
    return [
        (qkv(2), {}, ""),
        *((qkv(*batch), {}, RANKS) for batch in ((), (2, 2), (1, 2, 1))),
        (qkv(1, 1, queries=1, keys=1), {}, "there is one query and one key"),
        (qkv(1, queries=3), {"after": 0}, masked),
        (qkv(2, 2), {"array": padding}, masked),
        (qkv(1), {"after": 0, "offset": 1}, masked),
        (qkv(1, queries=3), {"before": 1}, masked),
        (qkv(1), {"array": normal((2, 3))[0]}, masked),
        (qkv(2), {"array": np.array([[True, False, True], [False] * 3])}, BLIND),
        (tools.with_zeros(*qkv(2)), {}, ZEROS),
    ]


def far_apart(size: float) -> list[np.ndarray]:
    q, k, v = normal((1, 3, 2), (1, 3, 2), (1, 3, 2))
    return [np.abs(q) * size, np.abs(k) * np.array([[-1], [1], [2]]), v]


@checks(9, "attention_weights")
def scores(mt: Any) -> None:
    def attention_weights(q: Any, k: Any, mask: dict[str, Any]) -> Any:
        return mt.nn.rules.attention_weights(q, k, mt.nn.Mask(**mask))

    scaling = "divide the scores by √d_k, where d_k is q's last axis, and normalise over the keys"
    large = [(far_apart(size), {"after": 0}, LARGE) for size in (300, 1e12)]
    for (q, k, _), mask, hint in cases() + large:
        expect_call(attention_weights, [q, k, mask], weights_of(q, k, **mask), hint or scaling)
    if attention_weights(q.astype(np.float32), k.astype(np.float32), {}).dtype != np.float32:
        note("attention_weights turns float32 into float64; use math.sqrt(d), not np.sqrt(d).")


@checks(9, "attention")
def averaging(mt: Any) -> None:
    def attention(q: Any, k: Any, v: Any, *, mask: Any, rate: float, seed: int = 3) -> Any:
        return mt.nn.rules.attention(q, k, v, mask=mt.nn.Mask(**mask), rate=rate, seed=seed)

    def reference(q: Any, k: Any, v: Any, *, mask: Any, rate: float, seed: int = 3) -> Any:
        weights = weights_of(q, k, **mask)
        keep = mt.support.streams.keep_mask(seed, rate, weights.shape, "cpu") if rate else 1
        return weights * keep / (1 - rate) @ v

    slope = "dQ = dS·K/√d_k, dK = dSᵀ·Q/√d_k and dV = Pᵀ·dO, in that order"
    rule = Rule(mt, attention, reference, "O = P·V, with P from attention_weights", slope)
    for inputs, mask, hint in cases():
        rule.check(inputs, hint, mask=mask, rate=0.0)
    rule.in_float64(far_apart(300), LARGE, mask={"after": 0}, rate=0.0)
    hint = "dropout is on P, with the given seed; the product with V uses P after dropout, and "
    hint += "the softmax's pullback uses P before it"
    for (inputs, mask, _), rate, seed in zip(cases()[::3], (0.5, 0.25) * 2, range(4), strict=True):
        rule.check(inputs, hint, mask=mask, rate=rate, seed=seed)


def heads_check(name: str, hint: str) -> None:
    @checks(9, name)
    def check(mt: Any) -> None:
        f = getattr(mt.nn.rules, name)
        for shape in ((1, 3, 2, 3), (2, 2, 2, 2), (2, 1, 3, 2), (3, 4, 1, 2), (2, 3, 4, 1)):
            cut = np.arange(float(np.prod(shape))).reshape(shape)  # (batch, length, heads, d_k)
            joined, by_head = cut.reshape(*shape[:2], -1), cut.swapaxes(1, 2).copy()
            splits = name == "split_heads"
            x, y, rest = (joined, by_head, [shape[2]]) if splits else (by_head, joined, [])
            for laid_out in (x, np.asfortranarray(x)):
                expect_call(f, [laid_out, *rest], y, hint)
            if hasattr(mt.nn.rules, "multi_head_attention"):
                continue  # in the first release's folders, the model gives it only arrays
            what = trying(f"{name}({listed(x, *rest)}), on a Tensor, as the model gives it", x)
            out = f(leaf := mt.tensor(x, requires_grad=True), *rest)
            expect(what, out, y, "a Tensor has `reshape`, `swapaxes` and `transpose` too")
            expect_true(getattr(out, "requires_grad", False), "the result has lost its gradient")
            out.backward(y)
            expect(f"the gradient of {what}", leaf.grad, x, "keep all of x in the graph")


heads_check("split_heads", "reshape to (batch, length, heads, d_k), then move the heads forward")
heads_check("merge_heads", "move the heads back behind the length before you reshape")
