"""The nodes and workers of a store, as the roll has them."""

from datetime import UTC, datetime

from msgspec import Struct

from callboard.actors.runtime.cluster.membership import Beat, last_beats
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


def _member(beat: Beat) -> Member:
    started_at, seen_at = as_datetime(beat.started_at_us), as_datetime(beat.sent_at_us)
    is_silent = (datetime.now(UTC) - seen_at).total_seconds() > _SILENT_SEC
    state = "silent" if is_silent else "leaving" if beat.phase == "leaving" else "serving"
    work = list(beat.partitions), list(beat.queues), beat.attempts, beat.totals
    return Member(beat.member, beat.role, state, beat.host, beat.pid, started_at, seen_at, *work)


async def members_of(store: Store) -> list[Member]:
    return sorted(map(_member, await last_beats(store)), key=lambda member: (member.role, member.started_at))
