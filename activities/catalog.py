"""The activity types that every node has. A family imports its libraries when it is first called."""

from callboard.activities import (
    clock,
    completions,
    embedded,
    http,
    mail,
    manifests,
    mcp,
    nats,
    routes,
    schedules,
    secrets,
    shell,
    sql,
    state,
    steps,
    telemetry,
    webhooks,
    websocket,
)
from callboard.activities.packages import installed_activities
from callboard.spec.activities import ActivityType

_BUILT_IN = (clock, embedded, manifests, schedules, secrets, state, steps, telemetry)
_OUTBOUND = (completions, http, mail, mcp, nats, routes, shell, sql, webhooks, websocket)


def own_activities() -> dict[str, ActivityType]:
    return {declared.name: declared for family in (*_BUILT_IN, *_OUTBOUND) for declared in family.ACTIVITIES}


def builtin_activities() -> dict[str, ActivityType]:
    """Callboard's own and those of installed packages, by name, in a new dictionary that the caller may add to."""
    own = own_activities()
    return own | installed_activities(own)
