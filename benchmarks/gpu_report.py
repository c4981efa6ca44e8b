"""Everything that needs a real GPU, in under eight minutes and with no network, as one report."""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SECONDS = 460  # for all the stages together
ABOUT = (
    "import cupy, torch; print(cupy.cuda.runtime.getDeviceProperties(0)['name'].decode(), "
    "'CuPy', cupy.__version__, 'torch', torch.__version__)"
)


def stages(device: str) -> list[tuple[str, int, list[str]]]:
    """Each stage's title, its most seconds, and Python's arguments. The most telling come first."""
    on = ["--device", device]
    copy, check = ["-m", "minitransformer", "copy", *on], ["-m", "minitransformer", "check", *on]
    race = ["-m", "benchmarks.train", *on, "--rounds", "3", "--steps", "10", "--preset"]
    return [
        ("The machine", 30, ["-c", ABOUT]),
        ("Copy task with kernels, compiling", 60, [*copy, "--kernels"]),
        ("Copy task with kernels, compiled", 30, [*copy, "--kernels"]),
        ("Copy task with the readable rules", 60, [*copy, "--no-kernels"]),
        ("Gradient checks, rules and kernels", 90, [*check, "--kernels"]),
        ("Device tests", 180, ["-m", "pytest", "-q", "-m", "gpu", "--tb=short", "--maxfail=20"]),
        ("Training step, fp32", 90, [*race, "tiny", "base"]),
        ("Training step, bf16", 90, [*race, "tiny", "base", "--precision", "bf16"]),
    ]


def run_stage(arguments: list[str], limit: float) -> tuple[str, str]:
    """A verdict, and what the stage printed."""
    if limit < 1:
        return "NOT RUN: no time was left", ""
    began = time.monotonic()
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        cwd=ROOT,
        env=os.environ | {"REQUIRE_GPU": "1"},  # so that skipped tests cannot pass for passed ones
        process_group=0,
    ) as process:
        try:
            output = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # a benchmark has processes of its own
            return f"STOPPED after {limit:.0f} s", process.communicate()[0]
    verdict = "passed" if process.returncode == 0 else f"FAILED with status {process.returncode}"
    return f"{verdict} in {time.monotonic() - began:.1f} s", output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()
    deadline, report, passed = time.monotonic() + SECONDS, "# GPU report\n", True
    todo = stages(args.device)
    for i, (title, most, arguments) in enumerate(todo):
        spare = deadline - time.monotonic() - 0.3 * sum(later[1] for later in todo[i + 1 :])
        verdict, output = run_stage(arguments, min(most, spare))
        passed &= verdict.startswith("passed")
        print(f"{title}: {verdict}", flush=True)
        report += f"\n## {title}: {verdict}\n\n`python {' '.join(arguments)}`\n\n"
        report += f"```text\n{output.strip()}\n```\n"
        args.out.write_text(report, encoding="utf-8")  # after each stage, in case we are cut off
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
