"""Write a page that shows a model at work on a text, or a backward pass step by step."""

import argparse

from ..explain.explorer import example, explore, page
from ..inference import opening
from ..support.errors import InputError, note
from .common import add_device, add_own_class, check_out, own_class, pick_device, utf8


def configure(parser: argparse.ArgumentParser) -> None:
    about = "a run folder or a published model (default: a worked example of the backward pass)"
    parser.add_argument("model", metavar="MODEL", nargs="?", help=about)
    parser.add_argument("--text", type=utf8, help="the text to read or translate")
    about = "the page to write (default: %(default)s)"
    parser.add_argument("--out", metavar="FILE.html", default="explorer.html", help=about)
    add_own_class(parser)
    add_device(parser)


def run(args: argparse.Namespace) -> None:
    page.check_name(args.out)
    check_out(args.out)
    if args.model is None and args.text is None and args.own_class is None:
        example.a_small_layer().save(args.out)
    elif args.model is None or args.text is None:
        raise InputError("give both MODEL and --text, or neither for a worked example")
    else:
        loaded = opening.load_with_tokenizer(args.model, pick_device(args), own_class(args))
        explore(loaded, args.text).save(args.out)
    note(f"wrote {args.out}; open it in a browser")
