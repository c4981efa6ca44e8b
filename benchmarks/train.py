"""Race our training step against PyTorch's, on the same batches, model, precision and cores."""

import argparse
import math
import time
from importlib.metadata import version

import numpy as np

from minitransformer import Config
from minitransformer.data import dataset, text
from minitransformer.data.batches import Batch, Corpus, Sentences
from minitransformer.runs.settings import Settings
from minitransformer.support import backend, half, workers
from minitransformer.training import precision

from . import race
from .trainers import Job, Ours, Torch

BASELINE = "torch eager"
ROWS = {
    BASELINE: (Torch,),
    "ours, plain code": (Ours, False),
    "ours, kernels": (Ours, True),
}
STEPS = {"tiny": 6, "small": 3}  # in each turn on a CPU; larger models take one
LOSS_TOLERANCE = {"fp32": 1e-4, "tf32": 2e-3, "fp16": 5e-3, "bf16": 2e-2}


def load_corpus(src: str | None, tgt: str | None) -> tuple[Corpus, int]:
    if not (src and tgt):  # random tokens, in sentences about as long as Multi30k's
        rng = np.random.default_rng(0)
        lengths = rng.integers(8, 23, 20000)
        sides = (lengths + rng.integers(-2, 3, len(lengths)), lengths)
        corpus = Corpus(*(Sentences(rng.integers(4, 8000, n).tolist() for n in s) for s in sides))
        return corpus, 8000
    pairs = dataset.without_blanks(text.read_aligned(src, tgt), "training", print)
    tokenizer = dataset.learn_subwords(pairs, Settings.vocab_size, Settings.max_length, print)
    return dataset.encode(pairs, tokenizer, Settings.max_length, "training", print)[
        0
    ], tokenizer.size


def useful_flops(c: Config, batch: Batch) -> float:
    """The linear layers' products, forward and backward, on the tokens that are not padding."""
    square, wide = c.d_model**2, 2 * c.d_model * c.d_ff
    source = c.encoder_layers * (4 * square + wide) + c.decoder_layers * 2 * square
    target = c.decoder_layers * (6 * square + wide) + c.d_model * c.vocab_size
    return 6.0 * (source * int(np.count_nonzero(batch.src)) + target * batch.tokens)


def peak_flops(device: str, precision_name: str, rehearses: bool) -> float:
    """The best rate of a large product, with one on each core at once."""
    count, size = (workers.usable_cores(), 1536) if device == "cpu" else (1, 8192)
    size = 64 if rehearses else size
    precision.prepare(precision_name, device)
    with precision.mixed(precision_name):
        dtype = (device != "cpu" and half.mixed.get()) or np.float32
    a, best = backend.namespace(device).full((size, size), 0.01, np.float32).astype(dtype), math.inf
    b = a.copy()
    with workers.threads(count) as pool:
        for _ in range(12):
            began = time.perf_counter()
            pool.map(lambda _: backend.to_numpy((a @ b)[0, 0]), range(count))
            best = min(best, time.perf_counter() - began)
    return count * 2 * size**3 / best


def measure(args: argparse.Namespace, preset: str, corpus: Corpus, vocab_size: int) -> str:
    steps = args.steps or (STEPS.get(preset, 1) if args.device == "cpu" else 20)
    plan = corpus.epoch([0], args.batch_tokens)
    if args.device != "cpu":  # the warm-up must see every shape, for torch to record its graph
        plan = plan[:steps]
    batches = [corpus.batch(plan[i % len(plan)]) for i in range(steps * (args.rounds + 1))]
    given = {"preset": preset, "precision": args.precision, "batch_tokens": args.batch_tokens}
    job = Job(given, vocab_size, args.device, batches, args.torch_device)
    rows = ROWS | ({"torch.compile": (Torch, True)} if args.compile else {})
    seconds: dict[str, list[float]] = {name: [] for name in rows}

    with race.processes() as running:
        losses = {}
        for name, (build, *options) in rows.items():
            running[name] = race.Process(build, job, *options)
            losses[name] = running[name].call("loss_without_dropout")[0]
            if not math.isclose(
                losses[name], losses[BASELINE], rel_tol=LOSS_TOLERANCE[args.precision]
            ):
                raise SystemExit(f"the contenders do not compute the same loss: {losses}")
        for turn in range(args.rounds + 1):  # the first is a warm-up
            numbers = list(range(turn * steps, (turn + 1) * steps))
            for name in list(rows)[:: 1 if turn % 2 else -1]:
                loss, took = running[name].call("train", numbers)
                if not math.isfinite(loss):
                    raise SystemExit(f"{name} reached a loss of {loss}")
                seconds[name] += [took] * (turn > 0)
        memory = {name: running[name].call("memory")[0] for name in rows}

    config, peak = (
        Config.preset(preset, vocab_size=vocab_size),
        peak_flops(args.device, args.precision, rehearses=bool(args.torch_device)),
    )
    tokens = sum(batch.tokens for batch in batches[steps:])
    flops = sum(useful_flops(config, batch) for batch in batches[steps:])
    lines = [
        [
            name,
            f"{tokens / sum(took):,.0f}",
            race.spread([a / b for a, b in zip(seconds[BASELINE], took, strict=True)]),
            f"{memory[name]:,.0f} ({memory[name] / memory[BASELINE]:.2f})",
            f"{flops / sum(took) / peak:.0%}",
        ]
        for name, took in seconds.items()
    ]
    header = [preset, "Target tokens/s", "Speed over torch", "Peak MB", "Share of peak"]
    against = ""
    if args.compile:
        pairs = zip(seconds["torch.compile"], seconds["ours, kernels"], strict=True)
        against = f"Our speed over torch.compile is {race.spread([a / b for a, b in pairs])}. "
    return (
        f"{race.table(header, lines)}\n\n{against}"
        f"Loss with dropout off: {losses[BASELINE]:.5f} in torch, "
        f"{losses['ours, kernels']:.5f} ours. {args.rounds} rounds of {steps} step(s). "
        f"Matrix-product peak: {peak / 1e9:,.0f} GFLOP/s.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", nargs="+", default=["tiny"])
    parser.add_argument("--src", help="real text; by default the batches are synthetic")
    parser.add_argument("--tgt")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--torch-device", help="if not --device, as on the simulator")
    parser.add_argument("--precision", default="fp32", choices=list(LOSS_TOLERANCE))
    parser.add_argument("--batch-tokens", type=int, default=Settings.batch_tokens)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, help="in each contender's turn")
    parser.add_argument("--compile", action="store_true", help="add a row for torch.compile")
    args = parser.parse_args()
    if bool(args.src) != bool(args.tgt):
        parser.error("give both --src and --tgt")
    backend.namespace(args.device)
    corpus, vocab_size = load_corpus(args.src, args.tgt)
    print(f"{race.machine()}, torch {version('torch')}; {args.device}, {args.precision}\n")
    for preset in args.preset:
        print(measure(args, preset, corpus, vocab_size), flush=True)


if __name__ == "__main__":
    main()
