"""Ctrl-C and SIGTERM. A step or a save is finished first, but a validation is cut short."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


class Interrupted(Exception):
    """A signal stopped the run, after it had saved."""

    def __init__(self, number: int, step: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}; saved step {step}")
        self.number = number


class Signals:
    def __init__(self) -> None:
        self.received, self.cuts_short = 0, False

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if main else ()
        before = {number: signal.signal(number, self.receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def receive(self, number: int, _: Any) -> None:
        self.received = self.received or number
        if self.cuts_short:
            self.cuts_short = False
            raise KeyboardInterrupt

    def unless_stopped(self, work: Any) -> Any:
        """`work()`, or None if a signal has come or comes meanwhile."""
        try:
            self.cuts_short = True
            result = None if self.received else work()
            self.cuts_short = False
        except KeyboardInterrupt:
            return None
        return result
