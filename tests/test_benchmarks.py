"""The GPU report, which must work at its first try on a card. Nothing here looks at a time."""

import gzip
import re
import sys

import pytest

from benchmarks import gpu_report

from .devices import SIMULATES_ALL
from .helpers import ROOT, spawn, write_corpus


def test_the_gpu_report_tells_passed_from_failed_and_stopped():
    def verdict(program, limit=60):
        return gpu_report.run_stage(["-c", program], limit)[0].split()[0]

    assert verdict("pass") == "passed"
    assert verdict("raise SystemExit(3)") == "FAILED"
    assert verdict("import threading; threading.Event().wait()", limit=1) == "STOPPED"
    assert verdict("pass", limit=0) == "NOT"


def rehearse(folder, *flags):
    """The exit status, each row's measured figure, and the whole report."""
    program = [sys.executable, "-m", "benchmarks.gpu_report", "--simulator"]
    done = spawn([*program, "--out", folder / "report.md", *flags], cwd=ROOT, text=True)
    report = (folder / "report.md").read_text("utf-8")
    rows = (line.split(" | ") for line in report.partition("\n## ")[0].splitlines())
    return done.returncode, [row[1] for row in rows if len(row) > 1][2:], report


@pytest.mark.gpu
@pytest.mark.skipif(not SIMULATES_ALL, reason="slow, so tests/simulator/everything runs it")
def test_the_gpu_report_fills_its_table_on_the_simulator(simulator, tmp_path):
    raw = tmp_path / "data/task1/raw"
    raw.mkdir(parents=True)
    for name in ("train", "val", "test_2016_flickr"):
        for path in write_corpus(tmp_path, 6, name=name):
            (raw / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    stages = ["machine", "tiny", "train", "bleu"]
    status, figures, report = rehearse(tmp_path, "--multi30k", tmp_path, "--only", *stages)
    assert status == 0 and "No figure here is a GPU's" in report, report
    measured = [i for i, x in enumerate(figures) if re.fullmatch(r"[\d.]+( s)?", x)]
    assert measured == [0, 3, 7, 8] and figures.count("NOT RUN") == 5


def test_the_gpu_report_carries_on_past_a_failure(simulator, tmp_path):
    status, figures, report = rehearse(tmp_path, "--multi30k", "absent", "--only", "train", "bleu")
    assert status == 1 and [x.split()[0] for x in figures[-2:]] == ["FAILED", "FAILED"]
    assert "train.de.gz" in report.partition("error:")[2]
