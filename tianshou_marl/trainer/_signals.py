"""Ctrl-C and SIGTERM, put off until the run can be saved."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Wrappers that forward a signal can make one key press arrive twice.
_ECHO_SECONDS = 1.0


class StopRequests:
    def __init__(self) -> None:
        #: What to raise, once a signal has come.
        self.pending: BaseException | None = None
        self._asked_at, self._at_once = 0.0, False

    @contextmanager
    def deferred(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For work that can be dropped half done."""
        try:
            self._at_once = True
            self.check()
            yield
        finally:
            self._at_once = False

    def check(self) -> None:
        if self.pending is not None:
            raise self.pending

    def _handle(self, number: int, frame: Any) -> None:
        if self.pending is None:
            self._asked_at = time.monotonic()
            self.pending = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
            if self._at_once:
                raise self.pending
        elif number == signal.SIGINT and time.monotonic() - self._asked_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
