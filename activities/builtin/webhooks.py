"""`builtin.webhook.deliver`: one attempt to tell a registered webhook of one event."""

import hmac
import json
from datetime import datetime
from typing import Any

from msgspec import Struct

from callboard.activities.common.declaring import declare
from callboard.activities.common.entries import Entries, word_for
from callboard.activities.http import activities as http
from callboard.activities.http.inputs import Request
from callboard.activities.http.statuses import status_detail
from callboard.activities.secrets.access import reveal
from callboard.bus.store.store import Store
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import ActivityContext, RetryPolicy, Terms
from callboard.spec.values.json_form import json_form
from callboard.spec.values.moments import timestamp

NAME = "builtin.webhook.deliver"
REGISTRATIONS = "webhooks"
SECRET_PREFIX = "webhook:"

_TERMS = Terms(RetryPolicy(max_attempts=20, timeout_sec=30, maximum_interval_sec=3600))


class Webhook(Struct, frozen=True, kw_only=True):
    id: str
    event: str
    url: str
    has_secret: bool = False
    filter: dict[str, Any] | None = None
    auto_payload: dict[str, Any] | bool | None = None
    active: bool = True
    created_at: datetime
    listening_since: datetime


def key_of(webhook_id: str) -> str:
    return f"{REGISTRATIONS}.{word_for(webhook_id)}"


class Delivery(Struct, frozen=True):
    """Posts an event to a webhook that is registered over HTTP. Gives the response's status, or null if the webhook
    is gone or switched off."""

    webhook: str
    event_type: str
    timestamp: datetime
    payload: dict[str, Any]


async def _deliver(delivery: Delivery, context: ActivityContext) -> int | None:
    # Read for each attempt, so that putting a wrong URL or secret right also mends the deliveries that are waiting.
    found = await Entries(context.given(Store), Webhook).get(key_of(delivery.webhook))
    if found is None or not (webhook := found.record).active:
        return None
    added = webhook.auto_payload if isinstance(webhook.auto_payload, dict) else {}
    payload = json_form(added | delivery.payload)
    message = {"event": delivery.event_type, "timestamp": timestamp(delivery.timestamp), "payload": payload}
    body = json.dumps(message, separators=(",", ":")).encode()
    headers = {"Content-Type": "application/json", "Idempotency-Key": context.key}
    if webhook.has_secret:
        secret = await reveal(context, SECRET_PREFIX + webhook.id)
        headers["X-Hyphen-Signature"] = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    response = await http.send(Request(method="POST", url=webhook.url, headers=headers, content=body), context)
    status: int = response["status_code"]
    if response["is_success"]:
        return status
    kind = WorkflowError if status in (408, 429) or status >= 500 else PermanentError
    raise kind(
        f"the webhook answered with {status}",
        "HTTPStatusError",
        error_detail=status_detail(status, response["headers"]),
    )


ACTIVITIES = (declare(NAME, Delivery, lambda _: _TERMS, _deliver),)
