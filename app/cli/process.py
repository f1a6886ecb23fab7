"""Running the engine as a program: its event loop, signals and log."""

import asyncio
import faulthandler
import gc
import resource
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from callboard.observing.logs import configure_logging
from callboard.spec.errors import Refused

_T = TypeVar("_T")
_OPEN_FILES = 8192


def run_until_stopped(work: Coroutine[Any, Any, _T], exit_code_if_stopped: int | None = None) -> _T:
    """SIGINT or SIGTERM cancels the work, which then stops in order. A second one ends the process at once."""
    try:
        configure_logging()
    except Refused:
        work.close()
        raise
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # A fan-out of HTTP calls needs more than the usual 1,024.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)), hard)
        )
    with suppress(ValueError, OSError, RuntimeError):  # Standard error may be no file.
        faulthandler.enable(all_threads=False)  # A crash in native code then names the line that called it.
    gc.freeze()  # What has been loaded stays, so the collector need not walk it.
    received: list[int] = []

    async def supervise() -> _T:
        loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

        def stop(number: int) -> None:
            received.append(number)
            for handled in (signal.SIGINT, signal.SIGTERM):
                loop.remove_signal_handler(handled)
                signal.signal(handled, signal.SIG_DFL)
            task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop, number)
        return await task

    try:
        return uvloop.run(supervise())
    except asyncio.CancelledError:
        sys.exit(128 + received[0] if exit_code_if_stopped is None else exit_code_if_stopped)
