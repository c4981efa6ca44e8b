"""Whole commands beside an earlier commit, on a busy machine, and at ten times their input."""

import argparse
import compileall
import contextlib
import gzip
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from minitransformer.data.running_text import read_text
from minitransformer.support import workers

from . import race
from .train import load_corpus
from .trainers import Job, Ours

ROOT = Path(__file__).parents[1]
PROGRAM = """import sys; from minitransformer import cli
status = cli.main(); print(open("/proc/self/status").read(), file=sys.stderr); sys.exit(status)"""
SMALL = "--decoder-layers 1 --d-model 32 --d-ff 32"
MODELS = {  # each is trained for one step, by the earlier commit, so that both can open it
    "chars": "--text text-40000",
    "chars256": "--text short --context 256",
    "wide": f"--text words --tokenizer bpe --vocab-size 32000 --context 8192 {SMALL}",
    "bpe": f"--text short --tokenizer bpe --vocab-size 512 {SMALL}",
}
LONE = {
    "train, tiny, one worker": "train --src src --tgt tgt --workers 1 --steps 12 --out OUT"
    " --valid-src few --valid-tgt few --vocab-size 2000",
    "train, gpt, one worker": "train --text short --workers 1 --steps 60 --out OUT",
    "score, characters": "score chars --text text-4000",
    "generate, distilgpt2": "generate hf:distilbert/distilgpt2 --prompt The --temperature 0",
}
COMMANDS = {
    "growth": {
        "generate 1,000 characters": "generate chars --max-new-tokens 1000",
        "generate 10,000 characters": "generate chars --max-new-tokens 10000",
        "generate after a 100 kB prompt": "generate chars --max-new-tokens 1000 --prompt LONG",
        "generate, 1 of 16 rows slides": "generate chars256 --input one-slides",
        "generate, 0 of 16 rows slide": "generate chars256 --input none-slides",
        "generate, 100 rows that all slide": "generate chars --input text-100",
        "score, vocabulary 32,000": "score wide --text 8000-words",
        "score 4.5 MB with BPE": "score bpe --text long",
    },
    "first": {"copy": "copy", "check": "check"},
    "translate": {
        "translate, greedy": "translate RUN --input test --beam 1",
        "translate, greedy, from a .gz": "translate RUN --input test.gz --beam 1",
    },
}
TENFOLD = {  # each command, and its usual size: the lines of its files, or a number in it
    "train --src src-N --tgt tgt-N --steps 1 --out OUT": 2900,
    "train --text text-N --steps 1 --out OUT": 40000,
    "train --text text-N --tokenizer bpe --vocab-size 512 --steps 1 --out OUT": 40000,
    "translate RUN --input src-N": 1000,
    "evaluate RUN --src src-N --ref tgt-N": 1000,
    "score RUN --src src-N --tgt tgt-N": 1000,
    "score chars --text text-N": 4000,
    "score chars --text text-N --per-line": 400,
    "generate chars --input text-N": 100,
    "generate chars --samples N": 100,
    "copy --steps N": 400,
}


def run(tree: Path, line: str, **variables: str) -> tuple[float, float]:
    """Seconds and peak MB of the command in a new process."""
    with tempfile.TemporaryDirectory() as out:
        given = {"OUT": out, "LONG": Path("short").read_text("utf-8")[:100_000]}
        words = [*(given.get(word, word) for word in line.split()), "--device", "cpu"]
        variables, began = os.environ | {"PYTHONPATH": str(tree)} | variables, time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", PROGRAM, *words], env=variables, capture_output=True
        )
        seconds, errors = time.perf_counter() - began, done.stderr.decode()
    if done.returncode:
        raise SystemExit(f"{line}: {errors.partition('Name:')[0]}")
    return seconds, int(errors.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def write_inputs(args: argparse.Namespace) -> None:
    text, rng = read_text([args.text]), np.random.default_rng(0)
    sides = {"src": read_text([args.src]), "tgt": read_text([args.tgt]), "text": text}
    words = [rng.bytes(3).hex().translate(dict(enumerate("ghijklmnop", 48))) for _ in range(10**5)]
    flat = text[:100_000].replace("\n", " ")
    files = {
        "short": text[:120_000],
        "long": (text * 5)[:4_500_000],
        "test": read_text([args.test]),
    }
    files |= {"words": " ".join(words), "8000-words": " ".join(words[:3400]), "few": "Ein Hund.\n"}
    for name, longest in (("one-slides", 250), ("none-slides", 150)):
        files[name] = "\n".join(flat[:size] for size in [longest, *range(100, 115)])
    for side, content in sides.items():
        lines = content.splitlines(keepends=True)
        files[side] = "".join(lines[:3000])
        for count in {factor * size for size in TENFOLD.values() for factor in (1, 10)}:
            files[f"{side}-{count}"] = "".join(lines[i % len(lines)] for i in range(count))
    for name, content in files.items():
        Path(name).write_text(content, "utf-8")
    Path("test.gz").write_bytes(gzip.compress(Path("test").read_bytes()))
    Path("RUN").symlink_to(args.run)


def compared(name: str, contenders: list[Any], rounds: int) -> list[str]:
    """The first contender's time and memory, then the second's, and the ratio of their times."""
    found: list[list[Any]] = [[], []]
    for turn in range(rounds):
        for contender, results in list(zip(contenders, found, strict=True))[:: (-1) ** turn]:
            results.append(contender())
    cells = [f"{np.median(x, axis=0)[0]:.2f} s, {np.median(x, axis=0)[1]:,.0f} MB" for x in found]
    return [name, *cells, race.spread([a[0] / b[0] for a, b in zip(*found, strict=True)])]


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


def step_row(earlier: Path, args: argparse.Namespace) -> list[str]:
    corpus, size = load_corpus(args.src, args.tgt)
    job = Job({"preset": "tiny"}, size, "cpu", [*map(corpus.batch, corpus.epoch([0], 2048)[:6])])
    with race.processes() as running:
        running["now"] = race.Process(Ours, job, True)
        sys.path.insert(0, str(earlier))  # a new process starts with this one's path
        running["then"] = race.Process(Ours, job, True)
        sys.path.pop(0)
        calls = [(running[x], "train", list(range(6))) for x in ("then", "now")]
        then, now = race.take_turns(calls, args.rounds)
    cells = [f"{statistics.median(x) / 6:.3f} s" for x in (then, now)]
    return ["a tiny step", *cells, race.spread([a / b for a, b in zip(then, now, strict=True)])]


def rows_of(part: str, earlier: Path, args: argparse.Namespace) -> Iterator[list[str]]:
    def contender(tree: Path, line: str, **variables: str) -> Any:
        return lambda: run(tree, line, **variables)

    if part == "step":
        yield step_row(earlier, args)
    elif part == "tenfold":
        for line, size in TENFOLD.items():
            sizes = [line.replace("-N", f"-{n}").replace(" N", f" {n}") for n in (10 * size, size)]
            yield compared(
                f"{line}, N = {size:,}", [contender(ROOT, x) for x in sizes], args.rounds
            )
    elif part == "busy":
        with busy_cores():
            for name, line in LONE.items():
                pair = [contender(ROOT, line), contender(ROOT, line, OPENBLAS_NUM_THREADS="1")]
                yield compared(name, pair, args.rounds)
    else:
        for name, line in (COMMANDS | {"idle": LONE})[part].items():
            yield compared(name, [contender(x, line) for x in (earlier, ROOT)], args.rounds)


def main() -> None:
    parts = ["busy", "idle", "growth", "step", "translate", "first", "tenfold"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="993cec7", help="a commit")
    files = {"run": "a translator that the commit can open", "test": "sentences to translate"}
    files |= {"src": "its training text", "tgt": "and that text's translations", "text": "a book"}
    for name, about in files.items():
        parser.add_argument(f"--{name}", required=True, type=os.path.abspath, help=about)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print(race.machine())
    headers = {"busy": ["Busy", "Busy, one BLAS thread"], "tenfold": ["10 N", "N"]}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        archive = ["git", "-C", ROOT, "archive", "-o", f"{scratch}/a.tar", args.against]
        subprocess.run([*archive, "minitransformer"], check=True)
        with tarfile.open("a.tar") as file:
            file.extractall(earlier := Path(scratch, "earlier"), filter="data")
        for tree in (earlier, ROOT):
            compileall.compile_dir(tree / "minitransformer", quiet=1)
        write_inputs(args)
        for name, flags in MODELS.items() if {*args.only} - {"step", "translate", "first"} else ():
            run(earlier, f"train {flags} --steps 1 --out {name}")
        for part in args.only:
            header = [part, *headers.get(part, [args.against, "Now"]), "Ratio of the times"]
            print("\n" + race.table(header, list(rows_of(part, earlier, args))), flush=True)


if __name__ == "__main__":
    main()
