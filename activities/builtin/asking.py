"""`builtin.ask`. It is only declared here: the run carries it out, so a question that waits holds no attempt."""

from typing import Any

from msgspec import Struct

from callboard.activities.common.declaring import ONCE_WITHOUT_TIMEOUT, declare
from callboard.spec.program.activities import ASK


class Ask(Struct, frozen=True):
    """Puts a question in the inbox, with a form made from the JSON Schema in `fields`, and waits for a person.

    Gives the answer, or null if `timeout_sec` passes first.
    """

    title: str
    details: Any = None
    fields: dict[str, Any] | None = None
    assignee: str | None = None
    timeout_sec: float | None = None


ACTIVITIES = (declare(ASK, Ask, lambda _: ONCE_WITHOUT_TIMEOUT),)
