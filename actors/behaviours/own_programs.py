"""The engine's own kinds of run, which have no definition in the catalog."""

from callboard.actors.behaviours.batcher import BATCHER
from callboard.actors.behaviours.bulk.orders import BULK_JOB, BULK_PART
from callboard.actors.behaviours.code.context import QUEUED_CALL
from callboard.actors.behaviours.gate import GATE
from callboard.actors.behaviours.messages import ProgramRef
from callboard.actors.behaviours.schedules.orders import SCHEDULE
from callboard.actors.behaviours.schedules.schedule_index import SCHEDULE_INDEX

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
