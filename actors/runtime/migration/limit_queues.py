"""In format 1 a `limit` queue kept all its starts in its state, and was parked when that grew too large."""

from callboard.actors.behaviours.messages import Retry
from callboard.actors.behaviours.quotas import GATE_PREFIX
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import PARTITION_SENDER, Envelope, MailBatch
from callboard.actors.runtime.protocol.records import Parking, Row
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.run_index import LIVE, index_pages, merge_rows
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

_SENDER = f"{PARTITION_SENDER}migration"


async def retry_parked_queues(store: Store, partitions: int) -> None:
    """Now they can go on. If this is done twice, the mail has the same numbers, and counts once."""
    for partition in range(partitions):
        rows: dict[str, Row] = {}
        async for _, _, page in index_pages(store, f"{LIVE}.{partition}"):
            merge_rows(rows, (row for row in page.rows if row.id.startswith(GATE_PREFIX)))
        parked = {row.id for row in rows.values() if row.state == "parked" and row.about and row.about.workflow is None}
        for run_id, tail in (await Journal.read(store, partition)).fold.tails.items():
            if run_id.startswith(GATE_PREFIX) and any(type(entry.message) is Parking for entry in tail.entries):
                parked.add(run_id)
        if envelopes := [Envelope(number, run_id, Retry()) for number, run_id in enumerate(sorted(parked), 1)]:
            await store.append(Keyspace.MAIL, str(partition), dump(MailBatch(_SENDER, tuple(envelopes))))
