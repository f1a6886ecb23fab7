"""The activity types that every node has. A family imports its libraries when it is first called."""

from callboard.activities import clock, http, nats
from callboard.spec.activities import ActivityType


def builtin_activities() -> dict[str, ActivityType]:
    """By name, in a new dictionary that the caller may add to."""
    return {declared.name: declared for family in (clock, http, nats) for declared in family.ACTIVITIES}
