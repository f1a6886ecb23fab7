"""The activity types that every node has. A family imports its libraries when it is first called."""

from callboard.activities import nats, steps
from callboard.activities.authoring.packages import installed_activities
from callboard.activities.brokers import activities as brokers
from callboard.activities.builtin import asking, clock, embedded, labels, manifests, schedules, telemetry, webhooks
from callboard.activities.completions import activities as completions
from callboard.activities.http import activities as http
from callboard.activities.mail import activities as mail
from callboard.activities.mcp import activities as mcp
from callboard.activities.routes import activities as routes
from callboard.activities.secrets import activities as secrets
from callboard.activities.shell import activities as shell
from callboard.activities.sql import activities as sql
from callboard.activities.state import activities as state
from callboard.activities.websocket import activities as websocket
from callboard.spec.program.activities import ActivityType

_BUILT_IN = (asking, clock, embedded, labels, manifests, schedules, secrets, state, steps, telemetry)
_OUTBOUND = (brokers, completions, http, mail, mcp, nats, routes, shell, sql, webhooks, websocket)


def own_activities() -> dict[str, ActivityType]:
    return {declared.name: declared for family in (*_BUILT_IN, *_OUTBOUND) for declared in family.ACTIVITIES}


def builtin_activities() -> dict[str, ActivityType]:
    """Callboard's own and those of installed packages, by name, in a new dictionary that the caller may add to."""
    own = own_activities()
    return own | installed_activities(own)
