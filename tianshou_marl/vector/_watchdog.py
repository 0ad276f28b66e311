"""Saying when an environment has stopped answering.

A thread looks at the stack now and then, so the calls themselves cost nothing more.
"""

import gc
import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

# Held while garbage collection is off, so that no fork or second watchdog finds it off and leaves it so.
_PAUSE = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_PAUSE.acquire, after_in_parent=_PAUSE.release, after_in_child=_PAUSE.release)


class Patience:
    """Runs out after a minute, and again whenever the wait has doubled."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self.seconds = float(os.environ.get("TIANSHOU_MARL_HANG_SECONDS", "60"))

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since

    def has_run_out(self) -> bool:
        if self.waited < self.seconds:
            return False
        self.seconds *= 2
        return True


@contextmanager
def watching(on_life: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Warn of a call into an environment that this thread does not return from.

    ``on_life`` is called regularly, unless the thread is stuck somewhere else.
    """
    ended = threading.Event()
    arguments = (threading.get_ident(), Patience().seconds, ended, on_life)
    watchdog = threading.Thread(target=_watch, args=arguments, daemon=True)
    watchdog.start()
    try:
        yield
    finally:
        ended.set()
        # It holds this thread's frames. Freeing their tensors while Python exits would abort the process.
        watchdog.join()


def _watch(thread: int, seconds: float, ended: threading.Event, on_life: Callable[[], None]) -> None:
    last_call, last_place, patience = None, None, Patience()
    while not ended.wait(min(seconds / 8, 1.0)):
        with _no_garbage_collection():
            frame = sys._current_frames()[thread]
            stack = _within_environment(frame)
        call, place = stack[0] if stack else None, (frame, frame.f_lasti)
        if call is not last_call:
            patience = Patience()
        elif call is not None and patience.has_run_out():
            lines = traceback.StackSummary.extract((each, each.f_lineno) for each in stack).format()
            warnings.warn(
                f"The environment's {call.f_code.co_name}() has not returned for {patience.waited:.0f} "
                f"seconds, and may be hung. To leave, press Ctrl-C twice. It is here:\n{''.join(lines)}",
                stacklevel=1,
            )
        if call is not None or place != last_place:
            on_life()
        last_call, last_place = call, place


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """In Python 3.11, a collection inside ``f_back`` can let the other thread run on and free that frame."""
    with _PAUSE:
        was_on = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_on:
                gc.enable()


def _within_environment(frame: FrameType | None) -> list[FrameType]:
    """The frames beneath our own adapters, outermost first."""
    beneath: list[FrameType] = []
    while frame is not None:
        if str(frame.f_globals.get("__name__")).startswith("tianshou_marl.env."):
            return beneath[::-1] or [frame]
        beneath.append(frame)
        frame = frame.f_back
    return []
