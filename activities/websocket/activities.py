"""`websocket.subscribe`: a server's frames, as events."""

from typing import Any

from callboard.activities.common.declaring import checking_input, declare
from callboard.activities.http.relay import LONG_LIVED
from callboard.activities.websocket.inputs import Subscription
from callboard.spec.program.activities import ActivityContext

NAME = "websocket.subscribe"


async def _subscribe(subscription: Subscription, context: ActivityContext) -> dict[str, Any]:
    from callboard.activities.websocket.client import listen

    with checking_input(NAME):
        await listen(subscription, context)
    return {"stopped": True}


ACTIVITIES = (declare(NAME, Subscription, lambda _: LONG_LIVED, _subscribe),)
