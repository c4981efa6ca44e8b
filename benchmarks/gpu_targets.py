"""The targets for a GPU, each beside the figure that a stage of the report printed."""

import re

from . import race

Results = dict[str, tuple[str, str]]  # for each stage, its verdict and its output

SPEED = r"\| ours, kernels \| [\d,]+ \| ([\d.]+)"
MEMORY = r"\| ours, kernels \|.*\| [\d,]+ \(([\d.]+)\) \|"
SECONDS = r"^passed in ([\d.]+ s)"
# What is measured, the stage, where the figure is in its output, the least, and the aim.
TARGETS = [
    ("tiny, fp32, 2,048 tokens: speed over torch eager", "tiny", SPEED, "2", ""),
    ("The same, over torch.compile in a CUDA graph", "compile", r"compile is ([\d.]+)", "", "1"),
    ("base, bf16, 25,000 tokens: speed over torch eager", "base", SPEED, "1", "1.3"),
    ("tiny: peak memory over torch's", "tiny", MEMORY, "1", "0.7"),
    ("base: peak memory over torch's", "base", MEMORY, "1", "0.7"),
    ("copy --preset annotated: right of 1,000", "copy", r"copied (\d+) of 1000", "1000", ""),
    ("The same, kernels already compiled", "copy", SECONDS, "15 s", "5 s"),
    ("German to English, 10 epochs: BLEU", "bleu", r"BLEU = ([\d.]+)", "41.0 to 41.4", ""),
    ("German to English, 10 epochs", "train", SECONDS, "", "60 s"),
]


def figure(results: Results, stage: str, pattern: str) -> str:
    verdict, output = results.get(stage, ("NOT RUN", ""))
    if not verdict.startswith("passed"):
        return verdict
    found = re.search(pattern, f"{verdict}\n{output}")
    return found[1] if found else "NOT FOUND in the output"


def table(results: Results) -> str:
    rows = [[work, figure(results, stage, where), *bars] for work, stage, where, *bars in TARGETS]
    return race.table(["Work", "Measured", "Target", "Aim"], rows)
