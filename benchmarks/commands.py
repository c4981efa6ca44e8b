"""Whole commands: `copy` with and without kernels, and others beside a busy program."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from minitransformer.support import workers

from . import race

Contender = tuple[str, dict[str, str]]  # a command line, and its environment
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}  # which cannot spin
WHEN_BUSY = [
    "copy",
    "train --text TEXT --workers 1 --steps 60 --out OUT",
    "generate hf:distilbert/distilgpt2 --prompt The --temperature 0",
]


def seconds(line: str, variables: dict[str, str], text: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        words = [{"OUT": out, "TEXT": text}.get(word, word) for word in line.split()]
        began = time.perf_counter()
        argv = [sys.executable, "-m", "minitransformer", *words, "--device=cpu"]
        subprocess.run(argv, env=os.environ | variables, capture_output=True, check=True)
        return time.perf_counter() - began


def compared(contenders: list[Contender], args: argparse.Namespace) -> list[str]:
    found: list[list[float]] = [[], []]
    for turn in range(args.rounds):
        for contender, took in list(zip(contenders, found, strict=True))[:: (-1) ** turn]:
            took.append(seconds(*contender, args.text))
    ratios = [a / b for a, b in zip(*found, strict=True)]
    return [contenders[0][0], f"{statistics.median(found[0]):.1f}", race.spread(ratios)]


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    loop = [sys.executable, "-c", "while True: pass"]
    others = [subprocess.Popen(loop) for _ in range(workers.usable_cores())]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", help="a book; with it, the commands also run on busy cores")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    row = compared([("copy", {}), ("copy --kernels", {})], args)
    print(race.machine(), race.table(["Idle", "Seconds", "Over --kernels"], [row]), sep="\n\n")
    if args.text:
        with busy_cores():
            rows = [compared([(line, {}), (line, ONE_THREAD)], args) for line in WHEN_BUSY]
        print("\n" + race.table(["Busy", "Seconds", "Over one BLAS thread"], rows))


if __name__ == "__main__":
    main()
