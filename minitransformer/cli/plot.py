"""Draw attention maps, training curves, and the parts of the model."""

import argparse
import inspect

from ..explain import curves, figures, plots
from ..inference import opening
from ..support.errors import InputError, note
from ..support.fields import flag
from .common import add_command, add_device, add_own_class, check_out, own_class, pick_device, utf8

# These need no run. Their help is their docstring, and their flags are their parameters.
DIAGRAMS = (plots.positions, plots.masks, plots.schedule, plots.smoothing)
OPTIONS = {  # what each parameter is, its least value and its greatest
    "length": ("how many positions to draw", 1, 2048),
    "d_model": ("the model's width", 1, 8192),
    "window": ("tokens that a query sees on each side", 0, 10**9),
    "warmup": ("steps over which the learning rate rises", 1, 10**9),
    "factor": ("multiplies the learning rate", 0, 10**9),
    "vocab_size": ("tokens in the vocabulary", 1, 10**9),
    "smoothing": ("label smoothing", 0, 1),
}


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="picture", required=True, metavar="PICTURE")

    def add(name: str, text: str | None) -> argparse.ArgumentParser:
        picture = add_command(kinds, name, text)
        picture.add_argument("--out", required=True, metavar="FILE", help="a .png, .svg or .pdf")
        return picture

    attention = add("attention", "Each head's attention, as a model reads or translates text.")
    attention.add_argument("dir", metavar="MODEL", help="a run folder or a published model")
    attention.add_argument("--text", required=True, type=utf8, help="the text to read or translate")
    about = "which attention to draw (default: cross; a language model has only decoder)"
    attention.add_argument("--kind", choices=list(plots.KINDS), help=about)
    add_own_class(attention)
    add_device(attention)
    training = add("training", "The loss, validation score and learning rate of runs.")
    training.add_argument("dirs", metavar="DIR", nargs="+", help="a run folder")
    training.add_argument("--metric", metavar="NAME", help="draw only this, such as valid_bleu")
    training.add_argument("--log", action="store_true", help="draw the first panel on a log axis")
    for draw in DIAGRAMS:
        picture = add(draw.__name__, draw.__doc__)
        for key, x in inspect.signature(draw).parameters.items():
            about = f"{OPTIONS[key][0]} (default: %(default)s)"
            picture.add_argument(flag(key), type=x.annotation, default=x.default, help=about)


def run(args: argparse.Namespace) -> None:
    check_out(args.out)
    if args.picture == "attention":
        loaded = opening.load_with_tokenizer(args.dir, pick_device(args), own_class(args))
        figure = plots.attention(loaded, args.text, args.kind)
    elif args.picture == "training":
        figure = curves.plot_training(*args.dirs, metric=args.metric, log=args.log)
    else:
        options = {key: value for key, value in vars(args).items() if key in OPTIONS}
        for key, value in options.items():
            _, least, most = OPTIONS[key]
            if not least <= value <= most:
                raise InputError(f"{key} must be from {least} to {most}, not {value}")
        figure = getattr(plots, args.picture)(**options)
    figures.save(figure, args.out, note)
    note(f"wrote {args.out}")
