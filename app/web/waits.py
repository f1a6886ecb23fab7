"""Callers who wait for a run's end. When the server stops they are told where it stands, and not hung up on."""

import asyncio

from callboard.actors.runtime.protocol.mail import Answer

NO_END = Answer(0)


def stop_waiting(ended: asyncio.Future[Answer]) -> None:
    if not ended.done():
        ended.set_result(NO_END)


class Waits:
    def __init__(self) -> None:
        self._waits: set[asyncio.Future[Answer]] = set()

    async def for_end(self, ended: asyncio.Future[Answer], timeout_sec: float) -> Answer:
        """NO_END if the time is up first."""
        timer = ended.get_loop().call_later(timeout_sec, stop_waiting, ended)
        self._waits.add(ended)
        try:
            return await ended
        finally:
            self._waits.remove(ended)
            timer.cancel()

    def stop_all(self) -> None:
        for ended in self._waits:
            stop_waiting(ended)
