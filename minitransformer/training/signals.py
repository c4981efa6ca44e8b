"""What asks a run to stop. A step or a save is finished first, but a validation is cut short."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from ..support import errors

# A terminal that closes, and Ctrl-Break. Each system has one of the two.
HANG_UPS = [getattr(signal, name) for name in ("SIGHUP", "SIGBREAK") if hasattr(signal, name)]
NO_READER = getattr(signal, "SIGPIPE", signal.SIGTERM)


class Interrupted(Exception):
    """A signal stopped the run, after it had saved, if it has a folder."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name} after step {step}")
        self.number = number


def as_python_would(number: int) -> BaseException:
    """How this signal would have ended the program."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


class Signals:
    """If a step `may_block`, a second signal stops it at once. A launcher may send two itself."""

    def __init__(self, may_block: bool, is_quiet: bool = False) -> None:
        self.may_block, self.is_quiet = may_block, is_quiet
        self.received, self.cuts_short = 0, False

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        heeded = [x for x in HANG_UPS if signal.getsignal(x) != signal.SIG_IGN]  # not under nohup
        numbers = (signal.SIGINT, signal.SIGTERM, *heeded) if main else ()
        # A handler that was not set from Python could not be put back, so it is left alone.
        before = {
            x: signal.signal(x, self.receive) for x in numbers if signal.getsignal(x) is not None
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def receive(self, number: int, _: Any) -> None:
        if self.received and self.may_block:
            raise as_python_would(number)
        self.received = self.received or number
        if self.cuts_short:
            self.cuts_short = False
            raise KeyboardInterrupt

    def note(self, message: str) -> None:
        """One that cannot be written, as to a closed pipe, stops the run as a signal does."""
        try:
            if not self.is_quiet:
                errors.note(message)
        except OSError:
            self.received = self.received or NO_READER

    def unless_stopped(self, work: Any) -> Any:
        """`work()`, or None if a signal has come or comes meanwhile."""
        try:
            self.cuts_short = True
            result = None if self.received else work()
            self.cuts_short = False
        except KeyboardInterrupt:
            return None
        return result
