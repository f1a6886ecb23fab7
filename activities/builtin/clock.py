"""`builtin.delay` and `builtin.now`. They are only declared here: the run carries them out on the workflow clock."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from callboard.activities.common.declaring import ONCE_WITHOUT_TIMEOUT, declare
from callboard.spec.program.activities import DELAY, NOW, ActivityContext
from callboard.spec.values.moments import as_datetime


class Delay(Struct, frozen=True):
    """Waits on a durable timer. Gives true, or null if there is no duration."""

    duration: Any = None


class Now(Struct, frozen=True):
    """Gives the time on the workflow clock."""


async def _began_at(_: Now, context: ActivityContext) -> datetime:
    """Only a call that uses the result cache gets here."""
    assert context.occasion is not None
    return as_datetime(context.occasion.began_at_us)


ACTIVITIES = (
    declare(DELAY, Delay, lambda _: ONCE_WITHOUT_TIMEOUT),
    declare(NOW, Now, lambda _: ONCE_WITHOUT_TIMEOUT, _began_at),
)
