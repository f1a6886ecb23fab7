"""Sends events to runs, and gives a run that a trigger is about to start the time to exist."""

import asyncio
from collections.abc import Callable

from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import Answer, partition_of
from callboard.client.calls import catch_up

Send = Callable[[], asyncio.Future[Answer]]


class _Search:
    """The sends that found no run, while the triggers catch up."""

    repeats: asyncio.Task[list[asyncio.Future[Answer]]]

    def __init__(self) -> None:
        self.sends: list[Send] = []
        self.is_overtaken = False


class Deliveries:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._searches: dict[str, _Search] = {}

    async def once_it_exists(self, run_id: str, send: Send) -> Answer:
        answer = await send()
        search = self._searches.get(run_id)
        if not (answer.refused and answer.failure is not None and answer.failure.code == 404):
            if search is not None:
                search.is_overtaken = True
            return answer
        if search is None:
            search = self._searches[run_id] = _Search()
            search.repeats = asyncio.create_task(self._repeat(run_id, search))
        place = len(search.sends)
        search.sends.append(send)
        repeats = await asyncio.shield(search.repeats)
        return await repeats[place] if repeats else answer

    async def _repeat(self, run_id: str, search: _Search) -> list[asyncio.Future[Answer]]:
        """None is sent again once a later event may have reached the run, as it would then come out of order."""
        try:
            await catch_up(self._session, [partition_of(run_id, len(self._session.mail_senders))])
        finally:
            del self._searches[run_id]
        if search.is_overtaken or self._session.is_delivering_to(run_id):
            return []
        return [send() for send in search.sends]
