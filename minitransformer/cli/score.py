"""Print a model's cross-entropy, in nats per token, and its perplexity on your text."""

import argparse

import numpy as np

from ..data import running_text, text
from ..inference import opening
from ..support.errors import InputError
from .common import add_device, add_files, add_model, own_class, pick_device


def configure(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_files(parser, "--text", "the text for a language model to score")
    add_files(parser, "--src", "source sentences, for a translator")
    add_files(parser, "--tgt", "the translations of --src, to score")
    parser.add_argument("--per-line", action="store_true", help="score each line by itself")
    add_device(parser, is_long=True)


@np.errstate(all="ignore")  # outputs that are not finite get one line
def run(args: argparse.Namespace) -> None:
    if bool(args.text) == bool(args.src) or len(args.src or []) != len(args.tgt or []):
        raise InputError("give --text for a language model, or --src and --tgt for a translator")
    if args.text:
        texts = [running_text.read_text([path]).rstrip("\n") for path in args.text]
        lines = [line for each in texts for line in each.split("\n")] if args.per_line else texts
        generator = opening.load_generator(args.model, pick_device(args), own_class(args))
        scores = generator.score(lines)
    else:
        pairs = text.read_parallel(args.src, args.tgt)
        sources, targets = ([pair[side] for pair in pairs] for side in (0, 1))
        translator = opening.load_translator(args.model, pick_device(args), own_class(args))
        scores = translator.score(sources, targets)
    if not sum(map(len, scores)):
        raise InputError(f"{(args.text or args.src)[0]} holds no text")
    for number, line in enumerate(scores if args.per_line else [], 1):
        print(f"line {number}", *figures(line))
    print(*figures(np.concatenate(scores)), sep="\n")


def figures(log_p: np.ndarray) -> list[str]:
    if not len(log_p):
        return ["tokens 0"]
    loss = -log_p.mean(dtype=float)
    return [f"tokens {len(log_p)}", f"loss {loss:.6f}", f"perplexity {np.exp(loss):.4f}"]
