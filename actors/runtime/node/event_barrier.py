"""Puts a plain NATS request behind the events that were acknowledged before it was sent.

Such a caller has no session, so only the server can tell whether there are any. The barrier reads where the sources
end, once for all the requests that have come meanwhile. If an end has moved, it waits until that source's router has
got that far. And if events have been passed on, the next calls follow them through `ROUTER`. That puts them behind its
own mail, and behind what other partitions have stored.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from msgspec import msgpack

from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.partition.cursors import has_passed
from callboard.actors.runtime.protocol.mail import ROUTER, Progress, ReadProgress
from callboard.bus.broker import Damaged, Keyspace, NoAnswer
from callboard.bus.outside import Outside

_LAG_PATIENCE_SEC = 5
_SILENCE_PATIENCE_SEC = 60
"""Long enough for an election of the servers, and then a takeover."""
_FIRST_PAUSE_SEC = 0.001
_LONGEST_PAUSE_SEC = 0.1
_MAIL = ""
"""Stands for the router's mail among the names of streams. `emit` puts its events there."""

_decode_progress = msgpack.Decoder(Progress).decode


class EventsPending(Exception):
    """The request has not been sent to any run."""


class _Patience:
    def __init__(self) -> None:
        self._pause_sec = _FIRST_PAUSE_SEC
        self._deadline: float | None = None

    async def wait_for(self, behind: str) -> None:
        """A little longer each time, until it raises EventsPending."""
        now = asyncio.get_running_loop().time()
        self._deadline = self._deadline or now + _LAG_PATIENCE_SEC
        if now > self._deadline:
            source = "emitted events" if behind == _MAIL else f"events in the stream {behind}"
            raise EventsPending(f"the triggers have yet to pass on earlier {source}")
        await asyncio.sleep(self._pause_sec)
        self._pause_sec = min(2 * self._pause_sec, _LONGEST_PAUSE_SEC)


class EventBarrier:
    def __init__(self, outside: Outside, session: Session, catalog: Catalog) -> None:
        self._outside = outside
        self._session = session
        self._catalog = catalog
        self._waiting: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[None] | None = None
        self._passed_ends: dict[str, int] = {}
        self._followed: tuple[str, int] | None = None
        self._subjects: tuple[int, dict[str, list[str]]] = 0, {}

    def wait(self) -> Awaitable[None]:
        """Callers go on in the order in which they came. Raises EventsPending."""
        self._waiting.append(passed := asyncio.get_running_loop().create_future())
        if self._task is None:
            self._task = asyncio.create_task(self._let_through())
        return passed

    def close(self) -> None:
        if self._task is not None:
            self._task.cancel()

    async def _let_through(self) -> None:
        while self._waiting:
            waiting, self._waiting, failure = self._waiting, [], None
            try:
                await self._catch_up()
            except Exception as error:  # Each request answers for it, and the next ones get another try.
                failure = error
            for passed in (passed for passed in waiting if not passed.done()):
                if failure is None:
                    passed.set_result(None)
                else:
                    passed.set_exception(failure)
        self._task = None

    async def _catch_up(self) -> None:
        try:
            async with asyncio.timeout(_SILENCE_PATIENCE_SEC):
                if (ends := await self._ends()) == self._passed_ends:
                    return
                own = {name: ends[name] for name in (_MAIL, self._outside.events_stream)}
                moved = [name for name, end in ends.items() if name not in own and end != self._passed_ends.get(name)]
                for stream in moved:
                    await self._until_stored(stream, ends[stream])
                progress = await self._progress_past(own)
        except TimeoutError:
            raise EventsPending(f"the triggers have not been heard from for {_SILENCE_PATIENCE_SEC} s") from None
        if moved or self._followed != (progress.owner, progress.events_routed):
            self._session.follow_events()
        self._passed_ends, self._followed = ends, (progress.owner, progress.events_routed)

    async def _progress_past(self, ends: dict[str, int]) -> Progress:
        patience = _Patience()
        while True:
            progress = await self._progress_of(ROUTER)
            cursors = progress.cursors | {_MAIL: progress.mail_cursor}
            if (behind := next((name for name, end in ends.items() if cursors.get(name, 0) < end), None)) is None:
                return progress
            await patience.wait_for(behind)

    async def _until_stored(self, stream: str, end: int) -> None:
        """Until a user's stream has been routed that far, and its mail is in the receivers' streams."""
        patience, triggers = _Patience(), self._catalog.triggers
        while True:
            reader = triggers.reach.reader_of(stream, len(self._session.mail_senders))
            progress = await self._progress_of(reader)
            if progress.cursors.get(stream, 0) >= end or stream not in triggers.by_stream:
                break
            if stream not in progress.cursors:
                await self._catalog.refresh()  # A deployment may have moved it.
            await patience.wait_for(stream)
        sent = progress.last_sent
        while reader != ROUTER and not has_passed(progress.last_stored, sent):
            await patience.wait_for(stream)
            progress = await self._progress_of(reader)

    async def _progress_of(self, partition: int) -> Progress:
        return _decode_progress((await self._session.call_partition(partition, ReadProgress())).value)

    async def _ends(self) -> dict[str, int]:
        """The last sequence of each source."""
        subjects, known, events = self._delivered_subjects(), self._passed_ends, self._outside.events_stream
        while True:
            reads = [self._mail_end(known.get(_MAIL, 0)), self._outside.last_event_sequence(known.get(events, 0))]
            reads += [self._stream_end(stream, some) for stream, some in subjects.items()]
            try:
                ends = await asyncio.gather(*reads)
            except NoAnswer:
                await asyncio.sleep(_LONGEST_PAUSE_SEC)
            else:
                return dict(zip((_MAIL, events, *subjects), ends, strict=True))

    def _delivered_subjects(self) -> dict[str, list[str]]:
        """Of users' NATS streams. A trigger that starts runs changes none that exists, and may be years behind."""
        if self._subjects[0] != self._catalog.releases:
            found = {
                stream: [live.trigger.subject for live in triggers if live.trigger.action != "start"]
                for stream, triggers in self._catalog.triggers.by_stream.items()
                if triggers[0].trigger.broker is None
            }
            self._subjects = self._catalog.releases, {stream: some for stream, some in found.items() if some}
        return self._subjects[1]

    async def _mail_end(self, known: int) -> int:
        """The newest item may be large, so it is read only if it is new."""
        store, key = self._catalog.store, str(ROUTER)
        with suppress(Damaged):
            if await store.read_next(Keyspace.MAIL, key, known) is None:
                return known
        try:
            item = await store.read_last(Keyspace.MAIL, key)
        except Damaged as damage:
            return damage.sequence
        return known if item is None else item.sequence

    async def _stream_end(self, stream: str, subjects: list[str]) -> int:
        facts = await self._outside.describe(stream, subjects)
        return 0 if facts is None else facts.last_matching
