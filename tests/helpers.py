import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import minitransformer as mt
from minitransformer import cli
from minitransformer.autograd.tensor import raw
from minitransformer.data.batches import Batch
from minitransformer.runs.settings import Settings
from minitransformer.support import backend, workers
from minitransformer.training import precision
from minitransformer.training.commands.setup import prepared
from minitransformer.training.commands.text_tasks import Translation
from minitransformer.training.job import Job

ROOT = Path(__file__).parents[1]
SMALL = {"encoder_layers": 2, "decoder_layers": 2, "d_model": 16, "d_ff": 24, "heads": 2}
NUMBERS = dict(
    zip(
        ["null", "eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "zwölf"],
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "twelve"],
        strict=True,
    )
)


def host(x):
    """A Tensor or array from any library or device, in float64."""
    x = raw(x)
    return backend.to_numpy(x.detach() if hasattr(x, "detach") else x).astype(np.float64)


def assert_close(actual, expected, tolerance=1e-5):
    """`tolerance` is relative to the largest expected value, or to 1."""
    actual, expected = host(actual), host(expected)
    assert actual.shape == expected.shape
    scale = max(1.0, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def leaf(values, device="cpu", dtype=np.float64):
    return mt.tensor(values, requires_grad=True, dtype=dtype, device=device)


def small_model(**changes):
    return mt.Transformer(mt.Config(**{"vocab_size": 11, "dropout": 0.0, **SMALL, **changes}))


def padded_ids(lengths, seed=0, vocab_size=11):
    ids = np.random.default_rng(seed).integers(3, vocab_size, (len(lengths), max(lengths)))
    return ids * (np.arange(max(lengths)) < np.array(lengths)[:, None])


BATCH = Batch(padded_ids([2, 3, 5, 6, 6, 7]), padded_ids([1, 2, 2, 7, 6, 8], 1))


def job_for(model, device="cpu", **settings):
    """As the `train` command makes it."""
    settings = Settings(**{"workers": 1, "split": 1, "warmup": 5, "lr_factor": 0.1, **settings})
    precision.prepare(settings.precision, device)
    optimizer = prepared(model.to(device), settings, print)
    return Job(model, optimizer, Translation(None, settings), settings)


@contextlib.contextmanager
def stepping(device="cpu", model=None, **settings):
    mt.manual_seed(0)
    with workers.threads(settings.get("workers", 1)):
        yield job_for(small_model(**model or {}), device, **settings)


def number_pairs(count, seed=0):
    """A made-up corpus: German number words, and the same in English."""
    rng = np.random.default_rng(seed)
    sentences = [rng.choice(list(NUMBERS), rng.integers(1, 7)) for _ in range(count)]
    return [(" ".join(words), " ".join(NUMBERS[w] for w in words)) for words in sentences]


def write_corpus(folder, count=120, seed=0, name="train"):
    paths = [folder / f"{name}.de", folder / f"{name}.en"]
    for path, lines in zip(paths, zip(*number_pairs(count, seed), strict=True), strict=True):
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return paths


def flags(**settings):
    return [
        str(x) for name, value in settings.items() for x in (f"--{name.replace('_', '-')}", value)
    ]


def train_args(folder, out="run", **changes):
    """A command line for a run that takes a moment."""
    if not (folder / "train.de").exists():
        write_corpus(folder)
    given = {"src": folder / "train.de", "tgt": folder / "train.en", "out": folder / out}
    given |= SMALL | {"encoder_layers": 1, "decoder_layers": 1, "vocab_size": 70}
    given |= {"batch_tokens": 128, "warmup": 10, "steps": 8, "workers": 1, "device": "cpu"}
    return ["train", *flags(**{k: v for k, v in (given | changes).items() if v is not None})]


def run(*args):
    """The command, in this process. Returns its exit status."""
    try:
        return cli.main([str(arg) for arg in args])
    except SystemExit as stop:
        return stop.code


def command(*args):
    return [sys.executable, "-m", "minitransformer", *map(str, args)]


def spawn(argv, env=None, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    return subprocess.run(argv, capture_output=True, env=environment, timeout=240, **options)


def copy_project(folder):
    """What a wheel is built from."""
    for name in ("minitransformer", "docs/guide", "docs/pictures"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", "docs/api.md"):
        shutil.copy(ROOT / name, folder / name)


def refusal(capsys, *args):
    """The one line of error of a command that must fail."""
    capsys.readouterr()
    assert run(*args) in (1, 2)
    error = capsys.readouterr().err
    assert "Traceback" not in error
    assert error.count("error:") == 1 and "error:" in error.splitlines()[-1]
    return error.splitlines()[-1]
