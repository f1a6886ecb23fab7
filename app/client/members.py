"""The nodes and workers of a store, as the member list has them."""

from datetime import UTC, datetime

from msgspec import Struct

from callboard.actors.runtime.cluster.membership import Heartbeat, last_heartbeats
from callboard.bus.store.store import Store
from callboard.spec.values.moments import as_datetime

_SILENT_SEC = 5


class Member(Struct, frozen=True):
    id: str
    role: str
    """`node`, `worker` or `backup`."""
    state: str
    """`serving`, `leaving` or `silent`."""
    host: str
    pid: int
    started_at: datetime
    seen_at: datetime
    partitions: list[int]
    queues: list[str]
    attempts: int
    """In flight."""
    totals: dict[str, int]
    """Since it started: `steps`, `attempts`, and runs `started`, `completed`, `failed` and so on."""


def _member(heartbeat: Heartbeat) -> Member:
    started_at, seen_at = as_datetime(heartbeat.started_at_us), as_datetime(heartbeat.sent_at_us)
    is_silent = (datetime.now(UTC) - seen_at).total_seconds() > _SILENT_SEC
    state = "silent" if is_silent else "leaving" if heartbeat.phase == "leaving" else "serving"
    work = list(heartbeat.partitions), list(heartbeat.queues), heartbeat.attempts, heartbeat.totals
    return Member(heartbeat.member, heartbeat.role, state, heartbeat.host, heartbeat.pid, started_at, seen_at, *work)


async def members_of(store: Store) -> list[Member]:
    return sorted(map(_member, await last_heartbeats(store)), key=lambda member: (member.role, member.started_at))
