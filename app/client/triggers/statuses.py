"""The live triggers: how far behind each one is, and whether anything has stopped it."""

import asyncio
from contextlib import suppress
from typing import Literal

from msgspec import Struct, msgpack, structs

from callboard.actors.behaviours.quotas import GATE_PREFIX, gates_of
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.catalog.live_triggers import LiveTrigger
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.mail import ReadCursors
from callboard.actors.runtime.protocol.partition_records import Source, load_partition_state
from callboard.actors.runtime.storage.store_format import read_store_format
from callboard.bus.broker import Keyspace, NoAnswer
from callboard.bus.outside import Outside
from callboard.bus.store.store import Store
from callboard.client.listing import Listing, RunFilter
from callboard.spec.program.brokers import BrokerSource
from callboard.spec.program.callers import is_in_reach
from callboard.spec.program.subjects import is_pattern

TriggerState = Literal["live", "paused", "set_aside", "queue_parked", "disconnected"]

_NODE_PATIENCE_SEC = 2


class TriggerStatus(Struct, frozen=True):
    """A live trigger, with its state and how far it is behind its stream."""

    workflow: str
    version: str | None
    action: str
    stream: str | None
    subject: str | None
    """A webhook's path, for one. None if no NATS subject can carry its topic or type."""
    lag: int | None
    """Messages that it has yet to look at; None if that cannot be told."""
    position: str
    state: TriggerState = "live"
    reason: str | None = None
    """Why it is in another state, and what to do."""
    namespace: str | None = None


async def trigger_statuses(
    store: Store, session: Session | None, catalog: Catalog, listing: Listing
) -> list[TriggerStatus]:
    """With no session, no node is asked."""
    await catalog.refresh()
    triggers = [live for live in catalog.triggers.all() if is_in_reach(live.ref.namespace)]
    sources, parked = await _cursors(store, session, catalog), []
    if any(live.trigger.limit or live.trigger.workflow_limit for live in triggers):
        rows, _ = await listing.rows(RunFilter(state="parked", id=f"{GATE_PREFIX}*"), fresh=False)
        parked = [row.id for row in rows]
    return await asyncio.gather(*(_status(live, sources, parked, store.outside) for live in triggers))


async def _cursors(store: Store, session: Session | None, catalog: Catalog) -> dict[str, Source]:
    """For a cursor that is on its way between two partitions, where it stood when it left the first."""
    partitions = (await read_store_format(store)).partitions if catalog.triggers.by_stream else 1
    shares = await asyncio.gather(*(_cursors_of(index, store, session) for index in range(partitions)))
    return dict(sorted((pair for share in shares for pair in share.items()), key=lambda pair: not pair[1].is_away))


async def _cursors_of(partition: int, store: Store, session: Session | None) -> dict[str, Source]:
    if session is not None:
        with suppress(TimeoutError):  # Lag matters most when no node is running.
            async with asyncio.timeout(_NODE_PATIENCE_SEC):
                answer = await session.call_partition(partition, ReadCursors())
            return msgpack.decode(answer.value, type=dict[str, Source])
    saved = await store.read_last(Keyspace.META, f"partition.{partition}")
    sources = {} if saved is None else load_partition_state(saved.data).sources
    # What a reader saw of another broker holds only while it is watching.
    return {name: structs.replace(source, last_sequence=None, trouble=None) for name, source in sources.items()}


async def _status(
    live: LiveTrigger, sources: dict[str, Source], parked: list[str], outside: Outside | None
) -> TriggerStatus:
    trigger = live.trigger
    if trigger.broker is not None:
        return _status_on_a_broker(live, trigger.broker, sources.get(trigger.stream or "", Source(0)), parked)
    stream, subject, lag = trigger.stream, trigger.subject, 0 if outside is None else None
    if stream is None and outside is not None:
        stream, subject = outside.events_stream, f"{outside.prefix}.events.{trigger.topic}.{trigger.event_type or '>'}"
    if outside is not None and stream is not None and is_pattern(subject):
        source = sources.get(stream, Source(0))
        try:
            lag = await outside.count_after(stream, subject, max(source.cursor, live.begins_after))
        except NoAnswer:
            lag = None
    shown = subject if stream is not None and is_pattern(subject) else None
    if trigger.webhook is not None:
        stream, shown, lag = None, f"/hooks/{trigger.webhook.name}", 0  # Its events come as mail.
    position = str(trigger.position)
    return TriggerStatus(
        live.ref.name,
        live.version,
        trigger.action,
        stream,
        shown,
        lag,
        position,
        *_state(live, parked),
        live.ref.namespace,
    )


def _status_on_a_broker(live: LiveTrigger, broker: BrokerSource, source: Source, parked: list[str]) -> TriggerStatus:
    lag = None if source.last_sequence is None else max(source.last_sequence - source.cursor, 0)
    state = _state(live, parked)
    if source.trouble is not None and state[0] == "live":
        state = "disconnected", f"its node cannot read {broker.name}, and keeps trying: {source.trouble}"
    action, position = live.trigger.action, str(live.trigger.position)
    return TriggerStatus(
        live.ref.name, live.version, action, broker.name, None, lag, position, *state, live.ref.namespace
    )


def _state(live: LiveTrigger, parked: list[str]) -> tuple[TriggerState, str | None]:
    if live.is_paused:
        return "paused", live.why_paused
    if live.breaker.cause is not None:
        return "set_aside", live.why_set_aside
    # A queue's id names only its workflow, so it counts against each of that workflow's triggers with a limit.
    queue = next((run_id for run_id in parked if run_id.startswith(gates_of(live.ref.name))), None)
    if queue is not None and (live.trigger.limit or live.trigger.workflow_limit):
        return "queue_parked", f"its queue {queue} is parked; `callboard status` says why, and `retry` resumes it"
    return "live", None
