"""Ctrl-C ends the command quietly while it loads. A program that imports us is left alone."""

import os
import signal
import sys

PACKAGE = __name__.partition(".")[0]


def is_the_command() -> bool:
    name = os.path.splitext(os.path.basename(sys.argv[0]))[0] if sys.argv else ""
    return name == PACKAGE or (name == "-m" and sys.orig_argv[-len(sys.argv)] == PACKAGE)


def loaded() -> None:
    if QUIET:
        signal.signal(signal.SIGINT, signal.default_int_handler)


QUIET = is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
if QUIET:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
