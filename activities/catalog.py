"""The activity types that every node has. A family imports its libraries when it is first called."""

from callboard.activities import clock, embedded, http, nats, schedules, secrets, state, steps, telemetry
from callboard.spec.activities import ActivityType


def builtin_activities() -> dict[str, ActivityType]:
    """By name, in a new dictionary that the caller may add to."""
    families = (clock, embedded, http, nats, schedules, secrets, state, steps, telemetry)
    return {declared.name: declared for family in families for declared in family.ACTIVITIES}
