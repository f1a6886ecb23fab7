"""Events that went nowhere, and what an operator can do about them."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct, structs

from callboard.actors.behaviours.messages import Deliver
from callboard.actors.runtime.driver.checkpoint import DEAD_LETTERS
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol import records
from callboard.actors.runtime.protocol.formats import Unreadable
from callboard.actors.runtime.protocol.mail import ROUTER, Route
from callboard.bus.broker import Damaged, Keyspace
from callboard.bus.store.store import Store
from callboard.client.calls import flush, payload_of, value_of
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.values.moments import as_datetime

_ID = re.compile(r"[0-9]+-[0-9]+-[0-9]+")


class DeadLetter(Struct, frozen=True):
    id: str
    at: datetime
    reason: str
    run: str | None
    """The run that it was for, if that was known."""
    workflow: str | None
    """The workflow whose trigger took it."""
    event: dict[str, Any] | None
    """If it was unreadable, its data is the message's body."""

    @classmethod
    def of(cls, letter: records.DeadLetter) -> "DeadLetter":
        event = letter.event.as_mapping() if letter.event else None
        if event is not None and not letter.is_readable:
            event["data"] = event["data"].decode(errors="backslashreplace")
        workflow = letter.via.workflow if letter.via else None
        return cls(letter.id, as_datetime(letter.at_us), letter.reason, letter.run, workflow, event)


class DeadLetters:
    def __init__(self, store: Store, session: Session) -> None:
        self._store = store
        self._session = session

    async def __aiter__(self) -> AsyncIterator[DeadLetter]:
        async for _, letter in self._stored(None):
            yield DeadLetter.of(letter)

    async def page(self, *, after: int = 0, limit: int = 50) -> tuple[list[DeadLetter], int | None]:
        """Oldest first, and the `after` of the next page if there is one. It may be a few seconds behind."""
        letters: list[DeadLetter] = []
        async for sequence, letter in self._scan(after):
            if len(letters) == limit:
                return letters, after
            letters.append(DeadLetter.of(letter))
            after = sequence
        return letters, None

    async def count(self, *, most: int) -> int:
        """It stops at `most`, and may be a few seconds behind."""
        count = 0
        async for _ in self._store.scan(Keyspace.LEDGER, DEAD_LETTERS):
            if (count := count + 1) == most:
                break
        return count

    async def resend(self, ids: Iterable[str] | None = None, *, data: Any = UNSET) -> dict[str, str | None]:
        """Send them, or with None all, the way that they first came, in order. `data` replaces their data.

        Gives for each id None, or why it stays a dead letter. One that triggers take and that again goes nowhere
        becomes a new dead letter.
        """
        outcomes: dict[str, str | None] = {}
        async for sequence, letter in self._stored(ids):
            outcomes[letter.id] = await self._resend(letter, data)
            if outcomes[letter.id] is None:
                await self._remove(sequence, letter)
        return outcomes

    async def purge(self, ids: Iterable[str] | None = None) -> int:
        """Delete them, or with None all. Gives how many went."""
        count = 0
        async for sequence, letter in self._stored(ids):
            await self._remove(sequence, letter)
            count += 1
        return count

    async def _resend(self, letter: records.DeadLetter, data: Any) -> str | None:
        if letter.event is None or (not letter.is_readable and data is UNSET):
            return "it is unreadable; resend it with other data"
        # Under a key of its own: the run may remember the event's id, and a resend that is cut short may be repeated.
        event = structs.replace(letter.event, dedupe_key=f"dead-letter:{letter.id}", asker=None)
        if data is not UNSET:
            event = structs.replace(event, data=payload_of("the data", data))
        await self._session.troubles.admit()
        try:
            if letter.via is not None:
                await self._session.call_partition(ROUTER, Route(event, letter.via))
            elif letter.run is not None:
                value_of(await self._session.call(letter.run, Deliver(event)))
            else:
                return "it is a reply that nobody waits for"
        except WorkflowError as refusal:
            return refusal.error_message
        return None

    async def _remove(self, sequence: int, letter: records.DeadLetter) -> None:
        await self._store.trim(Keyspace.LEDGER, f"{DEAD_LETTERS}.{letter.id}", sequence + 1)

    async def _scan(self, after: int) -> AsyncIterator[tuple[int, records.DeadLetter]]:
        async for _, item in self._store.scan(Keyspace.LEDGER, DEAD_LETTERS, after):
            with suppress(Unreadable):
                yield item.sequence, records.load_dead_letter(item.data)

    async def _stored(self, ids: Iterable[str] | None) -> AsyncIterator[tuple[int, records.DeadLetter]]:
        await flush(self._session)
        if ids is None:
            async for pair in self._scan(0):
                yield pair
            return
        found = []
        for letter_id in dict.fromkeys(ids):
            key = f"{DEAD_LETTERS}.{letter_id}"
            try:
                stored = await self._store.read_last(Keyspace.LEDGER, key) if _ID.fullmatch(letter_id[:100]) else None
                if stored is None:
                    raise Refused(f"there is no dead letter {letter_id!r}")
                found.append((stored.sequence, records.load_dead_letter(stored.data)))
            except (Damaged, Unreadable) as error:
                raise Refused(f"the dead letter {letter_id!r} cannot be read: {error}") from None
        for pair in found:
            yield pair
