"""Interrupts a step that takes too long, such as a runaway regular expression."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from callboard.spec.limits import STEP_TIME


class Overrun(BaseException):
    """Not an Exception, so that no expression reports it as an error for the workflow to catch."""


class Watchdog:
    """A signal is the one thing that reaches into a regular expression. This one counts processor time, so an idle
    or suspended process gets none."""

    def __init__(self) -> None:
        self.seconds: int | None = None
        """Set to 0 when a step begins, and to None when it ends."""
        self._users = 0

    @contextmanager
    def watching(self) -> Iterator[None]:
        # Python delivers signals to the main thread only.
        if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
            yield
            return
        if self._users == 0:
            signal.signal(signal.SIGVTALRM, self._tick)
            signal.setitimer(signal.ITIMER_VIRTUAL, 1, 1)
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self._users == 0:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _tick(self, *_: object) -> None:
        if self.seconds is not None:
            self.seconds += 1
            if self.seconds > STEP_TIME.value:
                self.seconds = None
                raise Overrun


class _PerThread(threading.local):
    """Only the main thread's steps may be interrupted by the main thread's signal."""

    def __init__(self) -> None:
        self.watchdog = Watchdog()


THREAD = _PerThread()
