"""The cost of an op itself: forward and backward through 800 ops on (8, 8) arrays."""

import argparse

import numpy as np

import minitransformer as mt

from . import race

ROUNDS, OPS = 200, 4
X = np.random.default_rng(0).normal(0, 0.3, (8, 8)).astype(np.float32)


class Chain:
    def __init__(self, is_torch: bool) -> None:
        self.tensor, self.tanh = mt.tensor, np.tanh
        if is_torch:
            import torch

            self.tensor, self.tanh = torch.tensor, torch.tanh

    def run(self, repeats: int) -> np.ndarray:
        for _ in range(repeats):
            h = x = self.tensor(X, requires_grad=True)
            for _ in range(ROUNDS):
                h = self.tanh(h @ x * 0.5 + x)
            h.sum().backward()
        return np.asarray(x.grad)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--repeats", type=int, default=30, help="in each contender's turn")
    args = parser.parse_args()
    with race.processes() as running:
        running |= {name: race.Process(Chain, name == "torch") for name in ("torch", "ours")}
        np.testing.assert_allclose(*(x.call("run", 1)[0] for x in running.values()), atol=1e-4)
        calls = [(x, "run", args.repeats) for x in running.values()]
        theirs, ours = race.take_turns(calls, args.rounds)
    each = [1e6 * np.median(x) / (args.repeats * ROUNDS * OPS) for x in (theirs, ours)]
    print(f"{race.machine()}\nµs an op: {each[0]:.1f} in torch, {each[1]:.1f} ours")
    print(f"Speed over torch: {race.spread([a / b for a, b in zip(theirs, ours, strict=True)])}")


if __name__ == "__main__":
    main()
