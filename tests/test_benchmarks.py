"""The benchmarks still run. Nothing here looks at a time."""

import sys

from benchmarks import gpu_report

from .helpers import ROOT, spawn


def test_the_training_benchmark_prints_a_row_for_each_contender():
    flags = ["--preset", "toy", "--rounds", "1", "--batch-tokens", "64"]
    done = spawn([sys.executable, "-m", "benchmarks.train", *flags], cwd=ROOT, text=True)
    assert done.returncode == 0, done.stderr
    names = [line.split("|")[1].strip() for line in done.stdout.splitlines() if "%" in line]
    assert names == ["torch eager", "ours, readable rules", "ours, kernels"]


def test_the_gpu_report_tells_passed_from_failed_and_stopped():
    def verdict(program, limit=60):
        return gpu_report.run_stage(["-c", program], limit)[0].split()[0]

    assert verdict("pass") == "passed"
    assert verdict("raise SystemExit(3)") == "FAILED"
    assert verdict("import threading; threading.Event().wait()", limit=1) == "STOPPED"
    assert verdict("pass", limit=0) == "NOT"
