"""The nodes and workers of a store, as the member list has them."""

from datetime import UTC, datetime

from msgspec import Struct

from callboard.actors.runtime.catalog.publications import function_in_words
from callboard.actors.runtime.cluster.code import listed
from callboard.actors.runtime.cluster.eligibility import candidates, standard_among
from callboard.actors.runtime.cluster.membership import Heartbeat, last_heartbeats
from callboard.bus.store.store import Store
from callboard.spec.values.moments import as_datetime

_SILENT_SEC = 5


class MisfitRuns(Struct, frozen=True):
    """Those of one workflow that a node's code would park."""

    namespace: str
    workflow: str
    count: int
    example: str


class Member(Struct, frozen=True):
    id: str
    role: str
    """`node`, `worker` or `backup`."""
    state: str
    """`serving`, `standing_by`, `leaving` or `silent`."""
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
    takes_partitions: bool
    """False for a worker, and for a node that was started with `--no-partitions`."""
    lacks: list[str]
    """The code that other nodes have, and for want of which it stands by."""
    unchecked_runs: int
    """The live runs that it has yet to check its changed code against."""
    misfits: list[MisfitRuns]

    @property
    def warnings(self) -> list[str]:
        warnings = [f"it stands by, as it lacks {listed(self.lacks)}"] if self.lacks else []
        for found in self.misfits:
            workflow = function_in_words((found.namespace, found.workflow))
            warnings.append(f"its code for {workflow} does not fit {found.count:,} of the live runs. {found.example}")
        if self.unchecked_runs:
            warnings.append(f"it has yet to check its code against {self.unchecked_runs:,} of the live runs")
        return warnings


def _is_silent(heartbeat: Heartbeat) -> bool:
    return (datetime.now(UTC) - as_datetime(heartbeat.sent_at_us)).total_seconds() > _SILENT_SEC


def _member(heartbeat: Heartbeat, standard: Heartbeat | None) -> Member:
    lacks = heartbeat.code.lacks(standard.code) if standard and candidates([heartbeat]) else []
    state = "leaving" if heartbeat.phase == "leaving" else "standing_by" if lacks else "serving"
    return Member(
        id=heartbeat.member,
        role=heartbeat.role,
        state="silent" if _is_silent(heartbeat) else state,
        host=heartbeat.host,
        pid=heartbeat.pid,
        started_at=as_datetime(heartbeat.started_at_us),
        seen_at=as_datetime(heartbeat.sent_at_us),
        partitions=list(heartbeat.partitions),
        queues=list(heartbeat.queues),
        attempts=heartbeat.attempts,
        totals=heartbeat.totals,
        takes_partitions=heartbeat.role == "node" and heartbeat.takes_partitions,
        lacks=lacks,
        unchecked_runs=heartbeat.findings.unchecked,
        misfits=[MisfitRuns(*name, each.count, each.example) for name, each in heartbeat.findings.misfits.items()],
    )


async def members_of(store: Store) -> list[Member]:
    heartbeats = await last_heartbeats(store)
    standard = standard_among(heartbeat for heartbeat in heartbeats if not _is_silent(heartbeat))
    members = (_member(heartbeat, standard) for heartbeat in heartbeats)
    return sorted(members, key=lambda member: (member.role, member.started_at))
