"""Ends the pages of a parked `limit` queue. If it cannot be rebuilt, only the index still knows of them."""

from callboard.actors.behaviours.gate import page_number
from callboard.actors.behaviours.messages import Terminate
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import Inspect
from callboard.actors.runtime.protocol.records import Row
from callboard.actors.runtime.run.status import load_status
from callboard.actors.runtime.storage.run_index import LIVE, index_pages, merge_rows
from callboard.bus.store.store import Store
from callboard.client.calls import flush


async def end_pages_if_parked(gate_id: str, order: Terminate, session: Session, store: Store) -> None:
    """Before the gate itself is ended: until then it opens no more pages, and no new gate can take its id."""
    answer = await session.call(gate_id, Inspect())
    if answer.failure is not None or load_status(answer.value).state != "parked":
        return
    await flush(session)
    pages: dict[str, Row] = {}
    async for _, _, listed in index_pages(store, LIVE):
        merge_rows(pages, (row for row in listed.rows if page_number(gate_id, row.id) is not None))
    for row in sorted(pages.values(), key=lambda row: page_number(gate_id, row.id) or 0):
        if not row.has_ended:
            await session.call(row.id, order)
