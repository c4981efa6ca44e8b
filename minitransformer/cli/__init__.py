"""The `minitransformer` command. Each subcommand has `configure(parser)` and `run(args)`."""

import argparse
import contextlib
import importlib
import io
import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import __version__
from ..support import workers
from ..support.errors import InputError, note
from ..support.fields import check_known
from ..training.parallel.ranks import Ranks, is_one_of_several
from ..training.signals import Interrupted
from . import allocator
from .common import add_command, kernels_for

COMMANDS = ["copy", "check", "train", "translate", "evaluate", "generate", "score"]
COMMANDS += ["export", "info", "compare", "plot", "explore", "course"]


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)  # or a new flag could break a short one

    def parse_known_args(self, *given: Any, **options: Any) -> Any:
        args, unknown = super().parse_known_args(*given, **options)
        if unknown and unknown[0].startswith("--"):
            flags = re.findall(r"--[\w-]+", self.format_help())
            try:
                check_known("flag", unknown[0].partition("=")[0], flags)
            except InputError as error:
                self.error(str(error))
        return args, unknown

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def build_parser(argv: Sequence[str] = ()) -> Parser:
    """Where `argv` names a command, the others are not imported."""
    parser = Parser(prog="minitransformer", description="A Transformer on a small autograd engine.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")
    for name in argv[:1] if argv and argv[0] in COMMANDS else COMMANDS:
        module = importlib.import_module(f".{name}", __name__)
        module.configure(command := add_command(commands, name, module.__doc__))
        command.set_defaults(run=module.run)
    return parser


def discard(stream: Any) -> None:
    """Or Python would try the failed write again as it exits, with a traceback."""
    with contextlib.suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def last_words(message: str = "") -> None:
    """Standard error may be gone, which must not change the exit status."""
    try:
        if message:
            note(message)
        sys.stderr.flush()
    except OSError:
        discard(sys.stderr)


def main(argv: list[str] | None = None) -> int:
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    args = build_parser(argv).parse_args(argv)
    allocator.keep_freed_memory()
    if sys.platform == "darwin":  # on an M4, NumPy gives these warnings for right answers
        warnings.filterwarnings("ignore", ".* encountered in matmul", RuntimeWarning)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    ranks = Ranks()
    try:
        if is_one_of_several() and args.name != "train":
            raise InputError(f"only train can use several ranks; run {args.name} without mpiexec")
        if sys.stdout is None and args.name not in ("train", "plot", "explore", "export"):
            raise InputError("standard output is closed, so the results would be lost")
        args.ranks = ranks = Ranks(join=args.name == "train")
        with workers.threads(1, hold_blas=True), kernels_for(args):
            status = args.run(args) or 0
        if sys.stdout:
            sys.stdout.flush()  # so that a full disk is an error of ours
        last_words()
        return status
    except Interrupted as stop:
        if ranks.rank == 0:
            last_words(f"{stop}; continue with --resume" if args.name == "train" else str(stop))
        return 128 + stop.number
    except BrokenPipeError:  # as with `| head`
        discard(sys.stdout)
        last_words()
        return 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except (InputError, OSError, MemoryError) as error:
        cause = f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
        try:
            print(end="", flush=True)
        except OSError:
            cause = f"cannot write to standard output: {getattr(error, 'strerror', error)}"
            discard(sys.stdout)
        last_words(f"minitransformer: error: {' '.join(cause.splitlines())}")
        status = 1
    except Exception:
        traceback.print_exc()  # our fault, not the user's
        status = 1
    last_words()
    ranks.abort(status)
    return status
