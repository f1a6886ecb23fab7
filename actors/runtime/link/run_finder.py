"""Asks again when a call finds no run, since an event that was published just before may be about to start it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import Answer, CatchUp, partition_of

Call = Callable[[], Awaitable[Answer]]

_CATCH_UP_SEC = 2


def is_absent(answer: Answer) -> bool:
    """Whether the call was turned down for want of a run. A workflow's own error is never a refusal."""
    failure = answer.failure
    return answer.refused and failure is not None and (failure.code == 404 or failure.error_type == "NoSuchRun")


async def catch_up(session: Session, run_id: str | None = None) -> None:
    """Wait until the events published so far have reached that run, or all runs, unless the triggers are far behind."""
    count = len(session.mail_senders)
    partitions = range(count) if run_id is None else [partition_of(run_id, count)]
    with suppress(TimeoutError):
        async with asyncio.timeout(_CATCH_UP_SEC):
            await asyncio.gather(*(session.call_partition(partition, CatchUp()) for partition in partitions))


class _Search:
    """The events that found no run, while the triggers catch up."""

    repeats: asyncio.Task[list[Awaitable[Answer]]]

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.is_overtaken = False


class RunFinder:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._searches: dict[str, _Search] = {}

    async def ask(self, run_id: str | None, call: Call, *, keeps_order: bool = False) -> Answer:
        """With no id, the call may be for any run. Calls that keep their order must send as soon as they are made."""
        answer = await call()
        if not is_absent(answer):
            if keeps_order and run_id in self._searches:
                self._searches[run_id].is_overtaken = True
            return answer
        if keeps_order and run_id is not None:
            return await self._repeat_in_turn(run_id, call) or answer
        await catch_up(self._session, run_id)
        return await call()

    async def _repeat_in_turn(self, run_id: str, call: Call) -> Answer | None:
        if (search := self._searches.get(run_id)) is None:
            search = self._searches[run_id] = _Search()
            search.repeats = asyncio.create_task(self._repeat_all(run_id, search))
        place = len(search.calls)
        search.calls.append(call)
        repeats = await asyncio.shield(search.repeats)
        return await repeats[place] if repeats else None

    async def _repeat_all(self, run_id: str, search: _Search) -> list[Awaitable[Answer]]:
        """None is sent again once a later event may have reached the run, as it would then come out of order."""
        try:
            await catch_up(self._session, run_id)
        finally:
            del self._searches[run_id]
        if search.is_overtaken or self._session.is_delivering_to(run_id):
            return []
        return [call() for call in search.calls]
