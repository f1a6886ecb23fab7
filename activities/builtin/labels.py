"""`builtin.label`. It is only declared here: the run carries it out."""

from typing import Any

from callboard.activities.common.declaring import ONCE_WITHOUT_TIMEOUT
from callboard.spec.program.activities import LABEL, ActivityType


def _schema() -> dict[str, Any]:
    return {
        "description": "Sets the run's labels that are named, and removes those that are null. Gives all of them.",
        "type": "object",
        "properties": {},
        "additionalProperties": {"type": ["string", "number", "boolean", "null"]},
    }


ACTIVITIES = (
    ActivityType(
        name=LABEL,
        fields=None,
        required=frozenset(),
        terms=lambda _: ONCE_WITHOUT_TIMEOUT,
        execute=None,
        schema=_schema,
    ),
)
