"""Table 3 of the paper on a laptop: change one thing at a time in a small Multi30k translator.

It uses the training and validation sets only. If it is stopped, running it again goes on.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from minitransformer.support.workers import usable_cores

BASE = """
    --encoder-layers 2 --decoder-layers 2 --d-model 128 --d-ff 256 --heads 4 --vocab-size 4000
    --optimizer adamw --lr-factor 1 --warmup 400 --epochs 6 --average 1 --workers 1 --device cpu
"""
VARIANTS = {
    "base": "",
    "1-head": "--heads 1",
    "16-heads": "--heads 16",
    "narrow": "--d-model 64 --d-ff 128",
    "no-dropout": "--dropout 0",
    "no-smoothing": "--smoothing 0",
    "learned-positions": "--positions learned",
    "post-norm": "--no-norm-first",
}
FILES = {"src": "train.de", "tgt": "train.en", "valid-src": "val.de", "valid-tgt": "val.en"}


def command(*arguments: object) -> None:
    one_core = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each core has a run of its own
    words = [sys.executable, "-m", "minitransformer", *map(str, arguments)]
    subprocess.run(words, env=one_core, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="the folder with Multi30k's train.de.gz")
    parser.add_argument("--out", type=Path, default=Path("runs/table3"))
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    data = [f"--{flag}={args.raw / name}.gz" for flag, name in FILES.items()]
    runs = {
        args.out / f"{name}-{seed}": [*BASE.split(), *flags.split(), f"--seed={seed}"]
        for seed in range(1, args.seeds + 1)
        for name, flags in VARIANTS.items()
    }
    with ThreadPoolExecutor(usable_cores()) as cores:
        list(cores.map(lambda x: command("train", "--out", x, "--resume", *data, *runs[x]), runs))
    command("compare", *runs)
    command("plot", "training", *runs, "--metric=valid_bleu", "--out", args.out / "table3.png")


if __name__ == "__main__":
    main()
