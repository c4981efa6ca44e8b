"""Stages 12 and 13: decoding, the copy task, and a published model."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .tools import checks, expect, expect_call, expect_true, note, part_of, trying

WHOLE = "each part passed alone, so look for one that works only on the inputs that were checked"


@checks(12, "length_penalty")
def the_penalty(mt: Any) -> None:
    penalty, hint = mt.decoding.beam.length_penalty, "it is ((offset + length) / (offset + 1))^α"
    for alpha, offset in ((2.0, 5.0), (0.5, 0.0), (0.0, 5.0), (0.6, 2.5), (1.0, 5.0)):
        for length in (7, 1, 900, np.array([1, 4, 60])):
            expected = ((offset + length) / (offset + 1)) ** alpha
            expect_call(penalty, [length, alpha, offset], expected, hint)


class Counting:
    """A Decoder for which token t's likeliest successor is t + its sentence's stride, modulo 7."""

    def __init__(self, strides: list[int], tempting: tuple[int, ...], level: float) -> None:
        self.strides, self.tempting, self.level, self.steps = np.array(strides), tempting, level, 0

    def step(self, tokens: np.ndarray) -> np.ndarray:
        hint = "give an array with a token for each sentence that `select` has not dropped"
        shape = getattr(tokens, "shape", "no array")
        expect("the shape given to step", shape, (len(self.strides), 1), hint)
        expect_true(tokens.dtype.kind in "iu", "the tokens given to step must be integers")
        self.steps += 1
        logits = np.eye(7)[(tokens[:, 0] + self.strides) % 7] + self.level
        logits[:, self.tempting] += 5000
        return logits

    def select(self, sentences: np.ndarray, origins: np.ndarray) -> None:
        rows = (sentences[:, None] + origins).reshape(-1)
        fits = np.array_equal(rows, sentences) and sentences.dtype.kind in "iu"
        expect_true(fits, "`select` takes row numbers, and zeros of shape (len(sentences), 1)")
        is_there = (rows < len(self.strides)).all()
        expect_true(is_there, "`select` counts rows among those that the last `select` left")
        self.strides = self.strides[rows]


def greedily(mt: Any, decoder: Any, limits: list[int], *special: Any) -> list[list[int]]:
    """What the student's `greedy` writes, as plain lists."""
    written = mt.decoding.greedy.greedy(decoder, given := np.array(limits), *special)
    expect_true(written is not None, "it returned None, so a `return` is probably missing")
    expect_true(given.tolist() == limits, "it changed `limits`, which its caller still uses")
    return [list(map(int, tokens)) for tokens in written]


def expect_counting(
    mt: Any, strides: Any, limits: Any, hint: str, tempting: Any = (), level: float = -3, **ids: Any
) -> None:
    special = mt.support.tokens.Special(**{"start": 0, "end": 6, "never": (), **ids})
    starts = np.broadcast_to(special.start, len(limits)).tolist()
    expected = []
    for start, stride, limit in zip(starts, strides, limits, strict=True):
        tokens = [*((start + stride * np.arange(1, limit + 1)) % 7).tolist(), special.end]
        expected.append(tokens[: tokens.index(special.end)])
    what = trying(f"counting modulo 7 in steps of {strides}, with limits {limits} and {special}")
    decoder = Counting(strides, tempting, level)
    expect(what, greedily(mt, decoder, limits, special), expected, hint)
    expect_true((special.start == np.array(starts)).all(), "it changed `special.start`")
    if decoder.steps > max(map(len, expected)) + 1:
        note("greedy goes on calling the model after every sentence has ended, which wastes time.")


@checks(12, "greedy")
def decoding(mt: Any) -> None:
    expect_counting(mt, [2], [9], "feed each token back, and leave out the start and end tokens")
    expect_counting(mt, [1], [3], "stop when a sentence has `limits[i]` tokens")
    own = "each sentence ends by itself, and stays ended"
    expect_counting(mt, [3, 1, 2], [9, 4, 1], own)
    expect_counting(mt, [6, 2], [9, 9], "a sentence may be empty")
    expect_counting(mt, [6], [9], "a sentence may be empty")
    expect_counting(mt, [1, 4, 2, 5, 3, 1, 6], [9, 9, 2, 9, 9, 5, 9], own)
    expect_counting(mt, [5, 3, 1, 2, 4], [1, 9, 9, 9, 4], own)
    never = "set the logits of all the tokens in `special.never` to −∞"
    for level in (-3, 3, -1e12):
        expect_counting(mt, [2, 2], [9, 1], never, (0, 1), level, never=(0, 1))
    ids = "take the special tokens from `special`; 0 may be a token like any other"
    expect_counting(mt, [3, 1], [9, 9], ids, start=1, end=0)
    expect_counting(mt, [1, 3], [600, 9], f"{ids}, and an end of −1 never comes", start=4, end=-1)
    each = "`special.start` is one token, or one for each row"
    expect_counting(mt, [1, 1, 2], [1, 9, 9], each, start=np.array([2, 3, 6]))


@checks(12, "")
def the_copy_task(mt: Any) -> None:
    trying("training on the copy task")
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
    written = greedily(mt, part_of(mt, "CachedDecoder")(model, digits), [9] * 200)
    right = sum(tokens == row for tokens, row in zip(written, digits.tolist(), strict=True))
    expect("the share of 200 new sequences that your model copies", right / 200, 1.0, WHOLE, 0.05)


def continuation(mt: Any, config: Any, weights: Any, prompt: list[int], count: int) -> list[int]:
    """What the student's engine writes, with a published model's settings and weights."""
    about_to_load = part_of(mt, "about_to_load")
    with mt.support.modes.temporarily(about_to_load, True):
        model = mt.LanguageModel(mt.Config(**config))
    model.load_state_dict(weights, assign=True)
    decoder = mt.decoding.prompts.PromptDecoder(model, [prompt])
    return greedily(mt, decoder, [count], mt.support.tokens.Special(prompt[-1], -1, ()))[0]


def published(mt: Any, folder: Path) -> list[int]:
    """The grader has saved a model in `folder`, and the tokens that it should write."""
    about = json.loads((folder / "model.json").read_bytes())
    what, expected = trying(f"the tokens after {about['prompt']}"), about["expected"]
    with np.load(folder / "weights.npz") as weights:
        written = continuation(mt, about["config"], dict(weights), about["prompt"], len(expected))
    expect(what, written, expected, WHOLE)
    return written
