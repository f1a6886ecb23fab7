"""The engine's own kinds of run, which have no definition in the catalog."""

from callboard.actors.behaviours.code.context import ERRAND
from callboard.actors.behaviours.gate import GATE
from callboard.actors.behaviours.messages import ProgramRef
from callboard.actors.behaviours.schedules.orders import SCHEDULE
from callboard.actors.behaviours.schedules.schedule_index import ROSTER

QUEUED = "(queued)"

OWN_PROGRAMS: dict[ProgramRef, str | None] = {GATE: None, SCHEDULE: None, ROSTER: None, ERRAND: QUEUED}
"""The workflow that each is listed under, if it is listed."""
