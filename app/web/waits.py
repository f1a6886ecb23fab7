"""Callers who wait for a run's end. When the server stops they are told where it stands, and not hung up on."""

import asyncio

from callboard.client.results import Outcome, Pending


class Waits:
    def __init__(self) -> None:
        self._waits: set[Pending] = set()

    async def for_end(self, ended: Pending, timeout_sec: float) -> Outcome:
        """It is given up if the time is up first."""
        timer = asyncio.get_running_loop().call_later(timeout_sec, ended.give_up)
        self._waits.add(ended)
        try:
            return await ended
        finally:
            self._waits.remove(ended)
            timer.cancel()

    def stop_all(self) -> None:
        for ended in self._waits:
            ended.give_up()
