"""What a node does once for a store that an earlier release has written."""

import asyncio
from contextlib import suppress

from msgspec import structs

from callboard.actors.behaviours.gate import GATE_PREFIX
from callboard.actors.behaviours.messages import Retry
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import Flush
from callboard.actors.runtime.protocol.records import Row, load_store_format
from callboard.actors.runtime.storage.run_index import LIVE, index_pages, merge_rows
from callboard.actors.runtime.storage.store_format import STORE_KEY
from callboard.bus.broker import Conflict, Keyspace
from callboard.bus.store.store import Store
from callboard.spec.errors import Unavailable


async def upgrade_store(store: Store, session: Session) -> None:
    """If it is cut short, the next node to start does it again."""
    with suppress(Unavailable, Conflict):
        item = await store.read_last(Keyspace.META, STORE_KEY)
        if item is None or (found := load_store_format(item.data)).has_paged_queues:
            return
        await _retry_parked_queues(store, session)
        upgraded = structs.replace(found, has_paged_queues=True)
        await store.append(Keyspace.META, STORE_KEY, dump(upgraded), after=item.sequence)


async def _retry_parked_queues(store: Store, session: Session) -> None:
    """A queue that kept all its starts in its state was parked when that grew too large. Now it can go on."""
    await asyncio.gather(*(session.call_partition(index, Flush()) for index in range(len(session.mail_senders))))
    queues: dict[str, Row] = {}
    async for _, _, page in index_pages(store, LIVE):
        merge_rows(queues, (row for row in page.rows if row.id.startswith(GATE_PREFIX)))
        await asyncio.sleep(0)
    for row in queues.values():
        if row.state == "parked" and row.about is not None and row.about.workflow is None:
            await session.call(row.id, Retry())
