"""What a Python program of your own gets: no allocator setting, and kernels only if it asks."""

import argparse
from importlib.metadata import version
from typing import Any

import numpy as np

import minitransformer as mt
from minitransformer.data import text
from minitransformer.data.batches import Batch
from minitransformer.training.step import take_step

from . import race
from .trainers import Job, Torch

STEPS = 5  # in each turn


class Loop:
    def __init__(self, job: Job) -> None:
        self.model, self.batch = job.build()[0], job.batches[0]
        self.adam = mt.optim.AdamW(self.model.parameters(), 1e-4)

    def loss(self, model: Any, batch: Batch) -> mt.Tensor:
        return model.loss(batch.src, batch.inputs, batch.targets)

    def by_hand(self, kernels: bool) -> None:
        with mt.use_kernels(kernels):
            for _ in range(STEPS):
                take_step(self.model, self.adam, self.loss, self.batch)

    def through_train(self) -> None:
        mt.train(self.model, lambda _: self.batch, self.loss, None, STEPS, self.adam)


class Search:
    def __init__(self, run: str, path: str) -> None:
        self.translator, self.lines = mt.load(run), list(text.read_lines(path))

    def translate(self, beam: int, kernels: bool) -> None:
        with mt.use_kernels(kernels):
            self.translator.translate(self.lines, beam)


def ratio(name: str, above: list[float], below: list[float]) -> list[str]:
    return [name, race.spread([a / b for a, b in zip(above, below, strict=True)])]


def loop_rows(rounds: int) -> list[list[str]]:
    """The `tiny` preset, on 128 pairs of 16 tokens."""
    job = Job({}, 8000, "cpu", [Batch(*np.random.default_rng(0).integers(4, 8000, (2, 128, 16)))])
    with race.processes() as running:
        running |= {name: race.Process(Loop, job) for name in ("plain", "kernels", "train")}
        running["torch"] = race.Process(Torch, job, False, False)
        calls = [(running["plain"], "by_hand", False), (running["kernels"], "by_hand", True)]
        calls += [(running["train"], "through_train"), (running["torch"], "train", [0] * STEPS)]
        plain, kernels, train, torch = race.take_turns(calls, rounds)
    return [
        ratio("A loop with the plain code: speed over torch", torch, plain),
        ratio("A loop with kernels: speed over torch", torch, kernels),
        ratio("mt.train with the plain code: speed over that loop", plain, train),
    ]


def search_rows(run: str, path: str, rounds: int) -> list[list[str]]:
    with race.processes() as running:
        running |= {str(on): race.Process(Search, run, path) for on in (False, True)}
        return [
            ratio(
                f"Beam {beam} with the plain code: time over the kernels'",
                *race.take_turns(
                    [(running[str(x)], "translate", beam, x) for x in (False, True)], rounds
                ),
            )
            for beam in (1, 4)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search", nargs=2, metavar=("RUN", "FILE"), help="time search instead")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print(f"{race.machine()}, torch {version('torch')}\n")
    rows = search_rows(*args.search, args.rounds) if args.search else loop_rows(args.rounds)
    print(race.table(["Work", "Ratio"], rows))


if __name__ == "__main__":
    main()
