"""How a coroutine of workflow code ends, and how it is kept from the event loop."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from callboard.actors.behaviours.code.quiet_logs import quiet_loop
from callboard.spec.errors import Cancelled
from callboard.spec.program.code import NO_LOOP
from callboard.spec.values.codec import Payload


class ContinueAsNew(BaseException):
    def __init__(self, payload: Payload) -> None:
        self.payload = payload


ENDINGS = (Exception, Cancelled, ContinueAsNew, GeneratorExit, SystemExit, asyncio.CancelledError)


def close_coroutine(coroutine: Coroutine[Any, Any, Any], is_quiet: bool) -> None:
    with without_event_loop(is_quiet=is_quiet), suppress(*ENDINGS):
        coroutine.close()


@contextmanager
def without_event_loop(*, is_quiet: bool = False) -> Iterator[None]:
    """Workflow code runs inside this. `Runner._resume` spells it out, because every step goes through there."""
    real_loop = asyncio._get_running_loop()
    asyncio._set_running_loop(quiet_loop() if is_quiet else NO_LOOP)
    try:
        yield
    finally:
        asyncio._set_running_loop(real_loop)
