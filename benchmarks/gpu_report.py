"""Everything that needs a real GPU, with no network, as one report. A failure does not stop it."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from . import gpu_targets

ROOT = Path(__file__).parents[1]
RESERVED = 0.3  # of each later stage's most seconds, so that a slow stage cannot starve them
ABOUT = (
    "import cupy, torch; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode(), "
    "'CuPy', cupy.__version__, 'torch', torch.__version__)"
)


class Stage(NamedTuple):
    title: str
    most_seconds: int
    arguments: list[str]  # Python's
    lacks: str = ""  # why it cannot run


def stages(args: argparse.Namespace, scratch: str) -> dict[str, Stage]:
    """The most telling come first."""
    on, rehearses = ["--device", args.device], args.simulator

    def ours(command: str, *flags: str) -> list[str]:
        return ["-m", "minitransformer", command, *on, *flags]

    def race(preset: str, tokens: int, steps: int, *flags: str) -> list[str]:
        size = f"--preset {preset} --batch-tokens {tokens} --rounds 5 --steps {steps}"
        if rehearses:
            size = "--preset toy --batch-tokens 24 --rounds 1 --steps 1 --torch-device cpu"
        return ["-m", "benchmarks.train", *on, *size.split(), *flags]

    def data(flag: str, name: str) -> str:
        return f"--{flag}={args.multi30k}/data/task1/raw/{name}.gz"

    brief = ["--steps=2", "--d-model=8", "--d-ff=8", "--heads=1"] * rehearses
    annotated = ["--preset=annotated", *brief]
    tests = ["-m", "pytest", "-q", "-m", "gpu", "--tb=short", "--maxfail=20"]
    train = [data("src", "train.de"), data("tgt", "train.en"), f"--out={scratch}/de-en"]
    train += [data("valid-src", "val.de"), data("valid-tgt", "val.en"), *brief]
    test = [
        f"{scratch}/de-en",
        data("src", "test_2016_flickr.de"),
        data("ref", "test_2016_flickr.en"),
    ]
    lacks = "" if args.multi30k else "it needs --multi30k"
    return {
        "machine": Stage("The machine", 30, ["-c", ABOUT]),
        "micro": Stage("micro.py", 300, ["-m", "minitransformer.micro", *on]),
        "plain": Stage("Copy task, plain code", 90, ours("copy", *brief)),
        "first": Stage("Copy task, compiling the kernels", 90, ours("copy", "--kernels", *brief)),
        "copy": Stage("Copy task, annotated", 120, ours("copy", "--kernels", *annotated)),
        "check": Stage("Gradient checks, plain code and kernels", 300, ours("check", "--kernels")),
        "tests": Stage("Device tests", 600, tests + ["tests/optim"] * rehearses),
        "tiny": Stage("A step of tiny in fp32", 90, race("tiny", 2048, 20)),
        "base": Stage(
            "A step of base in bf16", 240, race("base", 25000, 10, "--precision", "bf16")
        ),
        "train": Stage("German to English", 400, ours("train", *train), lacks),
        "bleu": Stage("Its BLEU on test2016", 90, ours("evaluate", *test), lacks),
        "compile": Stage(
            "A step of tiny beside torch.compile", 600, race("tiny", 2048, 20, "--compile")
        ),
    }


def run_stage(arguments: list[str], limit: float, simulated: bool = False) -> tuple[str, str]:
    """A verdict, and what the stage printed."""
    if limit < 1:
        return "NOT RUN: no time was left", ""
    began = time.monotonic()
    with subprocess.Popen(
        [*[ROOT / "tests/simulator/run"] * simulated, sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        cwd=ROOT,
        env=os.environ | {"REQUIRE_GPU": "1"},  # so that skipped tests cannot pass for passed ones
        process_group=0,
    ) as process:
        try:
            output = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # a benchmark has processes of its own
            return f"STOPPED after {limit:.0f} s", process.communicate()[0]
        except KeyboardInterrupt:  # which its process group does not get
            os.killpg(process.pid, signal.SIGKILL)
            raise
    verdict = "passed" if process.returncode == 0 else f"FAILED with status {process.returncode}"
    return f"{verdict} in {time.monotonic() - began:.1f} s", output


def report(todo: dict[str, Stage], results: gpu_targets.Results, simulated: bool) -> str:
    text = "# GPU report\n\n"
    if simulated:
        text += "**A rehearsal on the simulator, at toy sizes. No figure here is a GPU's.**\n\n"
    text += gpu_targets.table(results) + "\n"
    for name, (verdict, output) in results.items():
        text += f"\n## {todo[name].title}: {verdict}\n\n````text\n"
        text += f"python {' '.join(todo[name].arguments)}\n\n{output.strip()}\n````\n"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--multi30k", type=os.path.abspath, help="a clone of multi30k/dataset")
    parser.add_argument("--minutes", type=float, default=30, help="the most for all the stages")
    parser.add_argument("--only", nargs="+", metavar="STAGE", help="by the names that it prints")
    parser.add_argument("--simulator", action="store_true", help="rehearse with no GPU")
    args = parser.parse_args()

    deadline, results = time.monotonic() + 60 * args.minutes, gpu_targets.Results()
    with tempfile.TemporaryDirectory() as scratch:
        todo = stages(args, scratch)
        if unknown := set(args.only or ()) - set(todo):
            parser.error(f"no stage is called {min(unknown)}; choose from {', '.join(todo)}")
        todo = {name: stage for name, stage in todo.items() if name in (args.only or todo)}
        for name, stage in todo.items():
            left = deadline - time.monotonic()
            later = sum(x.most_seconds for x in list(todo.values())[len(results) + 1 :])
            limit = min(stage.most_seconds, max(left - RESERVED * later, RESERVED * left))
            if stage.lacks:
                results[name] = f"NOT RUN: {stage.lacks}", ""
            else:
                results[name] = run_stage(stage.arguments, limit, args.simulator)
            print(f"{name}: {results[name][0]}", flush=True)
            # After each stage, in case we are cut off.
            args.out.write_text(report(todo, results, args.simulator), encoding="utf-8")
    ran = (verdict for name, (verdict, _) in results.items() if not todo[name].lacks)
    raise SystemExit(not all(verdict.startswith("passed") for verdict in ran))


if __name__ == "__main__":
    main()
