"""Memory and scaling: checkpointing, long inputs, windows, long runs and large corpora."""

import argparse
import re
import time
import tracemalloc
from pathlib import Path

import numpy as np

from minitransformer import nn
from minitransformer.data import dataset
from minitransformer.data.batches import Batch
from minitransformer.training import loop

from . import race
from .train import load_corpus
from .trainers import Job, Ours


def random_batch(sentences: int, length: int) -> Batch:
    return Batch(*np.random.default_rng(0).integers(4, 8000, (2, sentences, length)))


def resident_megabytes() -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


class Probes:
    """Each runs in a new process."""

    def activations(self, checkpointed: bool) -> tuple[float, float]:
        """MB after the forward pass, and at the peak of forward and backward, without gradients."""
        batch = random_batch(128, 16)
        job = Job({"preset": "base", "checkpoint_activations": checkpointed}, 8000, "cpu", [])
        model = Ours(job, True).training.model
        for module in model.modules():  # a frozen weight's gradient is dropped at once
            for parameter in module.parameters():
                parameter.requires_grad = isinstance(module, nn.LayerNorm)
        model.generator.weight.requires_grad = True
        tracemalloc.start()
        loss = model.loss(batch.src, batch.inputs, batch.targets)
        held = tracemalloc.get_traced_memory()[0]
        loss.backward()
        return held / 1e6, tracemalloc.get_traced_memory()[1] / 1e6

    def long_pair(self, length: int, window: int | None) -> tuple[float, float]:
        ours = Ours(Job({"window": window}, 8000, "cpu", [random_batch(1, length)]), True)
        began = time.perf_counter()
        ours.train([0])
        return time.perf_counter() - began, race.peak_megabytes()

    def long_run(self, steps: int, batch_tokens: int) -> list[float]:
        corpus, size = load_corpus(None, None)
        plan, readings = corpus.epoch([0], batch_tokens), []
        ours = Ours(Job({"workers": 2}, size, "cpu", []), True)
        for step in range(1, steps + 1):
            loop.step(ours.training, corpus.batch(plan[step % len(plan)]), step)
            readings += [resident_megabytes()] * (step % (steps // 10) == 0)
        return readings

    def loading(self, count: int) -> tuple[float, float, float]:
        """Seconds to learn subwords and encode; MB of ids kept; MB that the peak rose by."""
        before, rng = race.peak_megabytes(), np.random.default_rng(0)
        words = [
            "".join(rng.choice(list("abcdefghijklmnop"), n)) for n in rng.integers(2, 9, 30000)
        ]
        lines = [
            " ".join(words[i] for i in rng.zipf(1.2, 12) % len(words)) for _ in range(2 * count)
        ]
        pairs, began = list(zip(lines[::2], lines[1::2], strict=True)), time.perf_counter()
        tokenizer = dataset.learn_subwords(pairs, 8000, 256, print)
        corpus = dataset.build(pairs, pairs[:100], tokenizer, 256, print).train
        corpus.epoch([0], 2048)
        kept = sum(x.nbytes for side in (corpus.src, corpus.tgt) for x in vars(side).values())
        return time.perf_counter() - began, kept / 1e6, race.peak_megabytes() - before


def probe(name: str, *args: object) -> list[str]:
    with race.processes() as running:
        running[name] = race.Process(Probes)
        return [f"{value:,.1f}" for value in running[name].call(name, *args)[0]]


def main() -> None:
    parts = ["checkpointing", "lengths", "steps", "corpus"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    only = parser.parse_args().only
    print(race.machine() + "\n")
    if "checkpointing" in only:
        rows = [["on" if on else "off", *probe("activations", on)] for on in (False, True)]
        print(race.table(["base, checkpointing", "MB after forward", "Peak MB"], rows) + "\n")
    if "lengths" in only:
        cases = [(window, length) for window in (None, 64) for length in (1024, 2048, 4096)]
        rows = [[f"{n:,}", str(w or "none"), *probe("long_pair", n, w)] for w, n in cases]
        print(race.table(["tiny, one pair of", "Window", "Seconds", "Peak MB"], rows) + "\n")
    if "steps" in only:
        readings = ", ".join(probe("long_run", 2000, 256))
        print(f"tiny, 256 tokens a batch, resident MB every 200 steps: {readings}\n")
    if "corpus" in only:
        rows = [[f"{count:,}", *probe("loading", count)] for count in (29_000, 290_000)]
        print(race.table(["Pairs", "Seconds to load", "MB of ids", "Peak MB added"], rows))


if __name__ == "__main__":
    main()
