"""A demo for each project. Each is given the student's package, their project and a text."""

from typing import Any

import numpy as np

import minitransformer as ours

from ...data.text import printable
from ..checks.projects.english import windows
from ..checks.projects.gpt import teach
from ..checks.projects.loop import a_model, copies, sequences
from ..solutions.gpt import GPT

CONTEXT, SHAPE, STEPS = 48, (64, 4, 2), 600  # the shape is d_model, heads and layers


def loop(mt: Any, theirs: Any, _: str) -> None:
    print("Your loop trains a model to reverse digits, which the grader never asked of it.")
    model, pairs = a_model(mt), [(x, y[::-1]) for x, y in copies(4100, 0)]
    losses = theirs.train(model, pairs[100:], pairs[:100], STEPS, np.random.default_rng(0))
    print("Its validation losses:", *(f"{x:.2f}" for x in losses))
    sources = sequences(8, 1, shortest=6)
    for source, written in zip(sources, theirs.decode(model, sources, 9), strict=True):
        print(*np.array(source) - 4, " -> ", *np.array(written, int) - 4)


def bpe(_: Any, theirs: Any, text: str) -> None:
    print("Your tokenizer cuts a stretch of the text, as it learns more and more merges:")
    merges = theirs.learn(text, 500)
    for some in (merges[:0], merges[:20], merges[:100], merges):
        pieces = [theirs.decode([token], some) for token in theirs.encode(text[700:850], some)]
        print(f"\n{len(some)} merges, {len(pieces)} tokens:", "|".join(map(printable, pieces)))


def trained(mt: Any, kind: Any, text: str) -> tuple[Any, np.ndarray, list[int]]:
    """A GPT, its characters, and a prompt."""
    letters, rows = windows(text, CONTEXT + 1)
    teach(mt, model := kind(len(letters), CONTEXT, *SHAPE), rows, STEPS)
    return model, letters, rows[0, :8].tolist()


def spelt(letters: np.ndarray, ids: list[int]) -> str:
    return "\n".join(map(printable, "".join(letters[ids]).split("\n")))


def gpt(mt: Any, theirs: Any, text: str) -> None:
    print(f"Your GPT learns the text's characters for {STEPS} steps, and then writes:", flush=True)
    (model, letters, ids), rng = trained(mt, theirs.GPT, text), np.random.default_rng(0)
    with mt.no_grad():
        for _ in range(400):
            logits = model(np.array([ids[-CONTEXT:]])).numpy()[0, -1]
            ids.append(int((logits / 0.6 + rng.gumbel(size=len(logits))).argmax()))
    print(spelt(letters, ids))


def sampling(_: Any, theirs: Any, text: str) -> None:
    print(f"A GPT learns the text for {STEPS} steps. Then your sampler makes it write:", flush=True)
    ours.manual_seed(0)
    (model, letters, prompt), rng = trained(ours, GPT, text), np.random.default_rng(0)
    temperatures: list[Any] = [{"temperature": x} for x in (0, 0.5, 1, 2)]
    for how in (*temperatures, {"top_k": 3}, {"top_p": 0.8}):
        written = theirs.generate(model.state_dict(), SHAPE[1], prompt, CONTEXT - 8, rng, **how)
        print(f"{how!s:22}", printable("".join(letters[[*prompt, *written]])))
