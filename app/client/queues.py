"""The queues of limits: how long each is, and refilling one that an operator has ended."""

import asyncio
from typing import Literal

from msgspec import Struct, convert

from callboard.actors.behaviours.quotas import GATE_PREFIX, gates_of
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import Inspect, Rejoin, RejoinAttempts
from callboard.actors.runtime.protocol.records import Row
from callboard.actors.runtime.protocol.status import load_status
from callboard.actors.runtime.storage.run_index import LIVE, index_pages, merge_rows
from callboard.bus.store.store import Store
from callboard.client.calls import flush
from callboard.client.listing import Listing, RunFilter
from callboard.spec.program.callers import about_the_whole_store

_ASKED_AT_ONCE = 500


class QueueStatus(Struct, frozen=True):
    id: str
    kind: Literal["trigger", "workflow", "rate", "concurrency"]
    name: str
    """Of the workflow or the activity."""
    key: str | None
    queued: int
    running: int | None
    """None if the limit does not count them."""
    max_running: int | None
    per_sec: float | None
    max_queued: int | None
    holders: list[str]
    """The first few of the runs that have its places."""

    @property
    def rate_in_words(self) -> str | None:
        if self.per_sec is None:
            return None
        return f"{self.per_sec:g} a second" if self.per_sec >= 1 else f"one in {1 / self.per_sec:g} s"


async def queue_statuses(listing: Listing, session: Session, name: str | None, *, fresh: bool) -> list[QueueStatus]:
    """Those that are in use, the longest first."""
    with about_the_whole_store("the queues"):
        return await _statuses(listing, session, name, fresh)


async def _statuses(listing: Listing, session: Session, name: str | None, fresh: bool) -> list[QueueStatus]:
    wanted = RunFilter(workflow="", state="running", id=f"{GATE_PREFIX}*")
    rows, _ = await listing.rows(wanted, fresh=fresh, is_wanted=lambda _: True)
    gates = [row.id for row in rows if name is None or row.id.startswith(gates_of(name))]
    found = []
    for start in range(0, len(gates), _ASKED_AT_ONCE):
        calls = (session.call(gate, Inspect(with_variables=True)) for gate in gates[start : start + _ASKED_AT_ONCE])
        statuses = (load_status(answer.value) for answer in await asyncio.gather(*calls) if answer.failure is None)
        found += [convert({"id": each.id, **each.variables}, QueueStatus) for each in statuses if each.variables]
    in_use = (queue for queue in found if (queue.queued or queue.running) and name in (None, queue.name))
    return sorted(in_use, key=lambda queue: (-queue.queued, queue.name, queue.id))


async def rejoin_queues(store: Store, session: Session) -> None:
    """A gate that was ended may not have known what waited in it. So all that wait for any gate join it again."""
    await flush(session)
    partitions = range(len(session.mail_senders))
    await asyncio.gather(*(session.call_partition(partition, RejoinAttempts()) for partition in partitions))
    rows: dict[str, Row] = {}
    async for _, _, page in index_pages(store, LIVE):
        merge_rows(rows, (row for row in page.rows if row.state == "queued"))
    waiting = sorted(rows, key=lambda run_id: rows[run_id].waiting_since_us or 0)
    for start in range(0, len(waiting), _ASKED_AT_ONCE):
        await asyncio.gather(*(session.call(run_id, Rejoin()) for run_id in waiting[start : start + _ASKED_AT_ONCE]))
