"""What a learner's own code costs: einsum against @, split's backward, and a small MLP's step."""

import argparse
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np

import minitransformer as mt

from . import race

REPEATS = 100


class Ours:
    """In a plain process, with no tuned allocator and no threads of ours, as a user's script is."""

    def product(self, size: int, spelling: str) -> None:
        a, b = (mt.tensor(np.ones((size, size), np.float32), requires_grad=True) for _ in "ab")
        for _ in range(REPEATS):
            (a @ b if spelling == "@" else np.einsum(spelling, a, b)).sum().backward()

    def split(self, parts: int) -> None:
        x = mt.tensor(np.ones((2048, 2048), np.float32), requires_grad=True)
        for _ in range(10):
            mt.concatenate(np.split(x, parts)).sum().backward()

    def mlp(self) -> float:
        return train_mlp(mt, np.asarray)


class Torch:
    def mlp(self) -> float:
        import torch

        return train_mlp(torch, torch.from_numpy)


def train_mlp(lib: Any, convert: Callable[[np.ndarray], Any]) -> float:
    rng, nn = np.random.default_rng(0), lib.nn
    x, y = convert(rng.standard_normal((64, 784), np.float32)), convert(rng.integers(0, 10, 64))
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = lib.optim.SGD(model.parameters(), 0.01)
    for _ in range(10 * REPEATS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    return float(loss.item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print(f"{race.machine()}, torch {version('torch')}\n")
    with race.processes() as running:
        ours, theirs = running["ours"], running["torch"] = race.Process(Ours), race.Process(Torch)
        pairs: dict[str, Any] = {
            f"einsum {spelling} over @, {n} × {n}": [
                (ours, "product", n, x) for x in (spelling, "@")
            ]
            for n in (64, 256)
            for spelling in ("ij,jk->ik", "ij,kj->ki")
        }
        pairs["split of 2048 × 2048 in 256 parts over 2"] = [(ours, "split", n) for n in (256, 2)]
        pairs["MLP step, 64 × 784 → 128 → 10, over torch"] = [(ours, "mlp"), (theirs, "mlp")]
        rows = []
        for name, calls in pairs.items():
            first, second = race.take_turns(calls, rounds)
            rows.append([name, race.spread([a / b for a, b in zip(first, second, strict=True)])])
    print(race.table(["Forward and backward", "Time, as a ratio"], rows))


if __name__ == "__main__":
    main()
