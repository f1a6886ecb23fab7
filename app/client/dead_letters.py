"""Events that went nowhere, and what an operator can do about them."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable, Mapping
from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct, structs

from callboard.actors.behaviours.messages import RESENT_KEY, Deliver
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol import partition_records
from callboard.actors.runtime.protocol.mail import ROUTER, CatchUp, Route
from callboard.actors.runtime.storage.dead_letters import Chains, DeadLetterStore, Page, Place
from callboard.bus.store.store import Store
from callboard.client.calls import flush, payload_of, value_of
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.program.callers import callers_namespace, is_in_reach
from callboard.spec.program.refs import Ref
from callboard.spec.values.codec import Payload
from callboard.spec.values.moments import as_datetime

_ID = r"[0-9]{1,18}-[0-9]{1,18}-[0-9]{1,18}"
BOOKMARK = rf"\A({_ID}(_{_ID})*)?\Z"
"""The pattern of a page's `after`: for each partition, the last letter that has been shown."""

_RESENT_AT_ONCE = 500

_Found = tuple[Place, partition_records.DeadLetter]
"""A letter, after the place of its page."""


class DeadLetter(Struct, frozen=True):
    """An event that no run could take, with the reason. It is kept until it is resent or purged."""

    id: str
    at: datetime
    reason: str
    run: str | None
    """The run that it was for, if that was known."""
    workflow: str | None
    """The workflow whose trigger took it."""
    event: dict[str, Any] | None
    """If it was unreadable, its data is the message's body."""
    is_readable: bool = True

    @classmethod
    def of(cls, letter: partition_records.DeadLetter) -> "DeadLetter":
        event = letter.event.as_mapping() if letter.event else None
        if event is not None and not letter.is_readable:
            event["data"] = event["data"].decode(errors="backslashreplace")
        workflow = letter.via.workflow if letter.via else None
        return cls(letter.id, as_datetime(letter.at_us), letter.reason, letter.run, workflow, event, letter.is_readable)


class DeadLetters:
    def __init__(self, store: Store, session: Session) -> None:
        self._pages = DeadLetterStore(store)
        self._session = session

    async def __aiter__(self) -> AsyncIterator[DeadLetter]:
        await flush(self._session)
        async for _, letter in self._oldest_first({}):
            yield DeadLetter.of(letter)

    async def page(self, *, after: str = "", limit: int = 50) -> tuple[list[DeadLetter], str | None]:
        """Oldest first, and the `after` of the next page if there is one. It may be a few seconds behind."""
        if not re.match(BOOKMARK, after):
            raise Refused(f"{after!r} does not mark a page of dead letters; give what the last page came with")
        shown = {place.partition: place for place in map(Place.of, filter(None, after.split("_")))}
        letters: list[DeadLetter] = []
        async for first, letter in self._oldest_first(shown.copy()):
            if len(letters) == limit:
                return letters, "_".join(place.id for place in shown.values())
            letters.append(DeadLetter.of(letter))
            shown[first.partition] = Place.of(letter.id)
        return letters, None

    async def get(self, letter_id: str) -> DeadLetter:
        """Raises Refused if there is none."""
        [(_, letter)] = [found async for found in self._by_id([letter_id])]
        return DeadLetter.of(letter)

    async def count(self, *, most: int | None = None, fresh: bool = False) -> int:
        """It stops at `most`. Unless it is to be `fresh`, it may be a few seconds behind."""
        if fresh:
            await flush(self._session)
        count = 0
        async for page in self._pages.read_all(_all_pages(await self._pages.chains())):
            count += len(page.letters) if callers_namespace() is None else sum(1 for _ in _letters_in(page, None))
            if most is not None and count >= most:
                return most
        return count

    async def resend(self, ids: Iterable[str] | None = None, *, data: Any = UNSET) -> dict[str, str | None]:
        """Send them, or with None all, the way that they first came, in order. `data` replaces their data.

        Gives for each id None, or why it went nowhere again. It then stays, with its id and its own data. One that
        somebody else resends or purges meanwhile is left out.
        """
        payload = None if data is UNSET else payload_of("the data", data)
        await flush(self._session)
        outcomes: dict[str, str | None] = {}
        some: list[_Found] = []
        async for found in self._oldest_first({}) if ids is None else self._by_id(ids):
            some.append(found)
            if len(some) == _RESENT_AT_ONCE:
                outcomes |= await self._resend_some(some, payload)
                some = []
        outcomes |= await self._resend_some(some, payload)
        await self._pages.tidy()
        return outcomes

    async def release(self, workflow: Ref) -> int:
        """Send those that the workflow's paused triggers have kept through them, in order. Gives their number."""
        await flush(self._session)
        count, some, name = 0, list[_Found](), str(workflow)
        async for first, letter in self._oldest_first({}):
            if letter.via is not None and letter.via.is_held and letter.via.workflow == name:
                some.append((first, letter))
            if len(some) == _RESENT_AT_ONCE:
                count, some = count + len(await self._resend_some(some, None, passes_pause=True)), []
        count += len(await self._resend_some(some, None, passes_pause=True))
        await self._pages.tidy()
        return count

    async def purge(self, ids: Iterable[str] | None = None) -> int:
        """Delete them, or with None all. Gives how many went."""
        await flush(self._session)
        if ids is None and callers_namespace() is None:
            counts = [await self._pages.remove(first, None) for first in _all_pages(await self._pages.chains())]
        else:
            by_page: dict[Place, set[str]] = {}
            async for first, letter in self._oldest_first({}) if ids is None else self._by_id(ids):
                by_page.setdefault(first, set()).add(letter.id)
            counts = [await self._pages.remove(first, some) for first, some in by_page.items()]
        await self._pages.tidy()
        return sum(counts)

    async def _resend_some(
        self, found: list[_Found], data: Payload | None, *, passes_pause: bool = False
    ) -> dict[str, str | None]:
        if not found:
            return {}
        await self._session.troubles.admit()
        claimed = {first: await self._pages.claim(first) for first in sorted({first for first, _ in found})}
        # One that differs from what was read has been resent by somebody else.
        letters = [letter for first, letter in found if letter == _letter_in(claimed[first], letter.id)]
        ends = await self._pages.ends()
        refusals = await asyncio.gather(*(self._resend(letter, data, passes_pause) for letter in letters))
        outcomes = {letter.id: refusal for letter, refusal in zip(letters, refusals, strict=True)}
        resent = [] if passes_pause else [letter for letter in letters if outcomes[letter.id] is None]
        lost = await self._lost_again(resent, ends)
        outcomes |= {letter_id: again.reason for letter_id, (_, again) in lost.items()}
        amended = [_amended(letter, lost[letter.id][1], data) for letter in letters if letter.id in lost]
        sent = {letter_id for letter_id, refusal in outcomes.items() if refusal is None}
        doubles = {again.id for _, again in lost.values()}
        for first, page in claimed.items():
            await self._pages.remove(first, sent | doubles, page.contents.claim, amended)
        for first in sorted({first for first, _ in lost.values()} - claimed.keys()):
            await self._pages.remove(first, doubles)
        return outcomes

    async def _lost_again(
        self, sent: list[partition_records.DeadLetter], ends: Mapping[int, Place]
    ) -> dict[str, _Found]:
        """By the id of each, the first new letter that it has become. Several triggers may each have made one."""
        ids, lost = {_key_of(letter): letter.id for letter in sent}, dict[str, _Found]()
        if ids:
            partitions = range(len(self._session.mail_senders))
            # `flush` by itself gives up on triggers that are far behind.
            await asyncio.gather(*(self._session.call_partition(partition, CatchUp()) for partition in partitions))
            await flush(self._session)
            async for first, letter in self._oldest_first(ends):
                if letter.event is not None and letter.event.dedupe_key in ids:
                    lost.setdefault(ids[letter.event.dedupe_key], (first, letter))
        return lost

    async def _resend(
        self, letter: partition_records.DeadLetter, data: Payload | None, passes_pause: bool
    ) -> str | None:
        if letter.event is None or (not letter.is_readable and data is None):
            return "it is unreadable; resend it with other data"
        # No run has seen one that a pause has kept, and its sender may have repeated it. So it counts as new.
        key = letter.event.dedupe_key or f"held:{letter.id}" if passes_pause else _key_of(letter)
        event = structs.replace(letter.event, dedupe_key=key, asker=None)
        if data is not None:
            event = structs.replace(event, data=data)
        try:
            if letter.via is not None:
                await self._session.call_partition(ROUTER, Route(event, letter.via, passes_pause))
            elif letter.run is not None:
                value_of(await self._session.call(letter.run, Deliver(event)))
            else:
                return "it is a reply that nobody waits for"
        except WorkflowError as refusal:
            return refusal.error_message
        return None

    async def _oldest_first(self, after: Mapping[int, Place]) -> AsyncIterator[_Found]:
        """Those that are there at the start, since resending may add to them without end."""
        chains = await self._pages.chains()
        newest = await asyncio.gather(*(self._pages.read(chain[-1]) for chain in chains.values()))
        sources = [self._in_chain(chains, page, after.get(page.first.partition)) for page in newest]
        firsts = await asyncio.gather(*(anext(source, None) for source in sources))
        heads = {source: found for source, found in zip(sources, firsts, strict=True) if found is not None}
        while heads:
            source = min(heads, key=lambda source: heads[source][1].at_us)
            yield heads[source]
            if (found := await anext(source, None)) is None:
                del heads[source]
            else:
                heads[source] = found

    async def _in_chain(self, chains: Chains, newest: Page, after: Place | None) -> AsyncIterator[_Found]:
        chain = chains[newest.first.partition]
        start = after and chains.page_of(after)
        async for page in self._pages.read_all(chain[chain.index(start) if start else 0 : -1]):
            for found in _letters_in(page, after):
                yield found
        for found in _letters_in(newest, after):
            yield found

    async def _by_id(self, ids: Iterable[str]) -> AsyncIterator[_Found]:
        """It refuses an id before it gives any letter."""
        chains, pages, found = await self._pages.chains(), dict[Place, Page](), []
        for letter_id in dict.fromkeys(ids):
            first = chains.page_of(Place.of(letter_id)) if re.fullmatch(_ID, letter_id) else None
            if first is not None and first not in pages:
                pages[first] = await self._pages.read(first)
            if first is not None and pages[first].is_damaged:
                raise Refused(f"the dead letter {letter_id!r} cannot be read: its page in the store is damaged")
            if first is None or (letter := _letter_in(pages[first], letter_id)) is None or not is_in_reach(letter.home):
                raise Refused(f"there is no dead letter {letter_id!r}")
            found.append((first, letter))
        for pair in found:
            yield pair


def _key_of(letter: partition_records.DeadLetter) -> str:
    """The run may remember the event's own id, and an earlier try's. But a try that is cut short may be repeated."""
    return f"{RESENT_KEY}{letter.id}:{letter.resends}"


def _amended(
    letter: partition_records.DeadLetter, again: partition_records.DeadLetter, data: Payload | None
) -> partition_records.DeadLetter:
    """Other triggers may have taken it this time, so from now on it goes only the way that lost it."""
    if data is None:
        return structs.replace(again, id=letter.id, at_us=letter.at_us, event=letter.event, resends=letter.resends + 1)
    return structs.replace(letter, via=again.via or letter.via, resends=letter.resends + 1)


def _letter_in(page: Page, letter_id: str) -> partition_records.DeadLetter | None:
    return partition_records.load_dead_letter(page.letters[letter_id]) if letter_id in page.letters else None


def _all_pages(chains: Chains) -> list[Place]:
    return [first for chain in chains.values() for first in chain]


def _letters_in(page: Page, after: Place | None) -> Iterable[_Found]:
    for letter_id, data in page.letters.items():
        is_later = after is None or after < page.first or after < Place.of(letter_id)
        if is_later and is_in_reach((letter := partition_records.load_dead_letter(data)).home):
            yield page.first, letter
