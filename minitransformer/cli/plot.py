"""Draw attention maps, training curves, and the parts of the model."""

import argparse
import inspect
from collections.abc import Callable
from typing import Any

from ..explain import plots
from ..runs import loading
from ..runs.folder import Folder
from ..support.errors import InputError
from .common import add_device, note, pick_device, utf8

# These need no run. Their flags are their functions' parameters.
DIAGRAMS: dict[str, tuple[Callable[..., Any], str]] = {
    "positions": (plots.positions, "the sinusoidal positional encoding"),
    "masks": (plots.masks, "padding, causal and sliding-window masks"),
    "schedule": (plots.schedule, "the Noam schedule"),
    "smoothing": (plots.smoothing, "the label-smoothed target"),
}
LARGEST = {"length": 2048, "d_model": 8192}


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="picture", required=True, metavar="PICTURE")

    def add(name: str, text: str) -> argparse.ArgumentParser:
        picture = kinds.add_parser(name, help=text, description=text)
        picture.add_argument("--out", required=True, metavar="FILE", help="a .png, .svg or .pdf")
        return picture

    attention = add("attention", "every layer and head, as a model reads or translates some text")
    attention.add_argument("dir", metavar="DIR", help="the run folder")
    attention.add_argument("--text", required=True, type=utf8, help="a sentence to translate")
    attention.add_argument(
        "--kind", choices=list(plots.KINDS), help="a translator's (default: cross)"
    )
    add_device(attention)
    add("training", "loss, score and rate").add_argument("dirs", metavar="DIR", nargs="+")
    for name, (draw, text) in DIAGRAMS.items():
        picture = add(name, text)
        for key, parameter in inspect.signature(draw).parameters.items():
            flag, default = "--" + key.replace("_", "-"), parameter.default
            picture.add_argument(
                flag, type=type(default), default=default, help=f"default: {default}"
            )


def run(args: argparse.Namespace) -> None:
    if args.picture == "attention":
        figure = plots.attention(loading.load(args.dir, pick_device(args)), args.text, args.kind)
    elif args.picture == "training":
        figure = plots.training({path: Folder(path).read_metrics() for path in args.dirs})
    else:
        draw = DIAGRAMS[args.picture][0]
        options = {key: getattr(args, key) for key in inspect.signature(draw).parameters}
        for key, value in options.items():
            least, most = (
                0 if key in ("window", "smoothing", "factor") else 1,
                LARGEST.get(key, 10**9),
            )
            if not least <= value <= most:
                raise InputError(f"{key} must be from {least} to {most}, not {value}")
        figure = draw(**options)
    plots.save(figure, args.out, note)
    note(f"wrote {args.out}")
