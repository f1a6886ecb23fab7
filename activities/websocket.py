"""`websocket.subscribe`: a server's frames, as events."""

from typing import Any

from callboard.activities.declaring import checking_input, declare
from callboard.activities.relay import LONG_LIVED
from callboard.activities.websocket_inputs import Subscription
from callboard.spec.activities import ActivityContext

NAME = "websocket.subscribe"


async def _subscribe(subscription: Subscription, context: ActivityContext) -> dict[str, Any]:
    from callboard.activities.websocket_client import listen

    with checking_input(NAME):
        await listen(subscription, context)
    return {"stopped": True}


ACTIVITIES = (declare(NAME, Subscription, lambda _: LONG_LIVED, _subscribe),)
