"""The engine's own kinds of run, which have no definition in the catalog."""

from msgspec import structs

from callboard.actors.behaviours.batcher import BATCHER
from callboard.actors.behaviours.bulk.orders import BULK_JOB, BULK_PART
from callboard.actors.behaviours.code.context import QUEUED_CALL
from callboard.actors.behaviours.gate import GATE
from callboard.actors.behaviours.messages import ProgramRef, Start
from callboard.actors.behaviours.schedules.orders import SCHEDULE
from callboard.actors.behaviours.schedules.schedule_index import SCHEDULE_INDEX
from callboard.spec.program.refs import DEFAULT_NAMESPACE
from callboard.spec.values import codec

QUEUED = "(queued)"

OWN_PROGRAMS: dict[ProgramRef, str | None] = {
    BULK_JOB: None,
    BULK_PART: None,
    GATE: None,
    BATCHER: None,
    SCHEDULE: None,
    SCHEDULE_INDEX: None,
    QUEUED_CALL: QUEUED,
}
"""The workflow that each is listed under, if it is listed."""


def call_in(namespace: str, call: Start) -> Start:
    """A queued call has no definition to take its namespace from, so its start says which."""
    info = codec.encode(codec.decode(call.lineage.info) | {"namespace": namespace})
    return structs.replace(call, lineage=structs.replace(call.lineage, info=info))


def namespace_of_call(call: Start) -> str:
    return str(codec.decode(call.lineage.info).get("namespace", DEFAULT_NAMESPACE))
