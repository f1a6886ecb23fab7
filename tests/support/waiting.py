"""Waiting for a condition, with a deadline that only a real fault should reach."""

import asyncio
import inspect
import time

PATIENCE_SEC = 90


def _pauses(longest_sec):
    """Short at first, so that what is quick is seen at once and a long wait leaves the processor to others."""
    began = time.monotonic()
    while True:
        waited_sec = time.monotonic() - began
        assert waited_sec < PATIENCE_SEC, "the condition never held"
        yield min(0.002 + waited_sec / 10, longest_sec)


def wait_until(condition, longest_pause_sec=0.02):
    """Gives the condition's first true value."""
    pauses = _pauses(longest_pause_sec)
    while not (value := condition()):
        time.sleep(next(pauses))
    return value


async def eventually(condition):
    """Gives the first true value of the condition, which may be a coroutine function."""
    pauses = _pauses(0.02)
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        await asyncio.sleep(next(pauses))
