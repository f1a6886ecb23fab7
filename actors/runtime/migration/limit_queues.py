"""In format 1 a `limit` queue kept all its starts in its state, and was parked when that grew too large.

A queue (a gate) turns those starts into queued runs at its next step, so the migration mails each queue a message. The
runs that it had started stay its children, and count towards its limit until they end.
"""

from callboard.actors.behaviours.messages import Leave, Retry
from callboard.actors.behaviours.quotas import GATE_PREFIX
from callboard.actors.runtime.protocol.formats import dump
from callboard.actors.runtime.protocol.mail import PARTITION_SENDER, Envelope, MailBatch
from callboard.actors.runtime.protocol.records import Parking, Row
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.run_index import LIVE, index_pages, merge_rows
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

_SENDER = f"{PARTITION_SENDER}migration"
_NO_NEWS = Leave(b"")


async def wake_queues(store: Store, partitions: int) -> None:
    """If this is done twice, the mail has the same numbers, and counts once."""
    for partition in range(partitions):
        rows: dict[str, Row] = {}
        async for _, _, page in index_pages(store, f"{LIVE}.{partition}"):
            merge_rows(rows, (row for row in page.rows if row.id.startswith(GATE_PREFIX)))
        gates = {row.id: row.state == "parked" for row in rows.values() if row.about and row.about.workflow is None}
        for run_id, tail in (await Journal.read(store, partition)).fold.tails.items():
            if run_id.startswith(GATE_PREFIX):
                was_parked = any(type(entry.message) is Parking for entry in tail.entries)
                gates[run_id] = was_parked or gates.get(run_id, False)
        orders = ((run_id, Retry() if is_parked else _NO_NEWS) for run_id, is_parked in sorted(gates.items()))
        if envelopes := [Envelope(number, *order) for number, order in enumerate(orders, 1)]:
            await store.append(Keyspace.MAIL, str(partition), dump(MailBatch(_SENDER, tuple(envelopes))))
