"""Registering webhooks."""

import os
from typing import Annotated, Any, Literal

from aiohttp import web
from msgspec import UNSET, Meta, Struct, UnsetType, msgpack, structs

from callboard.activities.builtin.webhooks import Webhook
from callboard.activities.http.hops import checked_url
from callboard.client.calls import payload_of
from callboard.spec.errors import Refused, WorkflowError
from callboard.web.api.declaring import Object, Routes
from callboard.web.keys import BOARD, SECRETS
from callboard.web.roles import needs
from callboard.web.webhooks import Webhooks

route = Routes("webhooks")

EventName = Literal[
    "workflow_run_started",
    "workflow_run_completed",
    "workflow_run_failed",
    "workflow_run_cancelled",
    "workflow_run_terminated",
    "workflow_run_parked",
    "pbot_approval_requested",
    "pbot_approval_decided",
    "external_form_created",
    "external_form_submitted",
    "external_form_reminder",
    "agent_paused",
    "document.uploaded",
    "document.version_created",
    "document.deleted",
    "document.expired",
]
_Short = Annotated[str, Meta(max_length=4096)]
_Scalar = _Short | bool | int | float | None
Filter = Annotated[dict[_Short, _Scalar | Annotated[list[_Scalar], Meta(max_length=100)]], Meta(max_length=20)]


class Registration(Struct):
    event: EventName
    url: _Short
    secret: _Short | None = None
    filter: Filter | None = None
    auto_payload: Object | bool | None = None
    active: bool = True


class WebhookChange(Struct):
    event: EventName | UnsetType = UNSET
    url: _Short | UnsetType = UNSET
    secret: _Short | UnsetType | None = UNSET
    filter: Filter | UnsetType | None = UNSET
    auto_payload: Object | bool | UnsetType | None = UNSET
    active: bool | UnsetType = UNSET


@route("POST /webhooks", 201)
@needs("admin")
async def create_webhook(request: web.Request, body: Registration) -> Webhook:
    """Have each such event from now on posted to a URL."""
    return await _webhooks(request).add(f"webhook-{os.urandom(8).hex()}", _checked_fields(body))


@route("GET /webhooks")
@needs("admin")
async def list_webhooks(request: web.Request) -> list[Webhook]:
    """Oldest first. Secrets are never shown."""
    return await _webhooks(request).all()


@route("GET /webhooks/{webhook_id}")
@needs("admin")
async def get_webhook(request: web.Request, webhook_id: str) -> Webhook:
    """One registration."""
    return await _webhooks(request).get(webhook_id)


@route("PATCH /webhooks/{webhook_id}")
@needs("admin")
async def change_webhook(request: web.Request, webhook_id: str, body: WebhookChange) -> Webhook:
    """Replace the fields that are given. Deliveries that are being retried use the new ones."""
    return await _webhooks(request).change(webhook_id, _checked_fields(body))


@route("DELETE /webhooks/{webhook_id}")
@needs("admin")
async def delete_webhook(request: web.Request, webhook_id: str) -> Webhook:
    """Deliveries that are being retried are given up."""
    return await _webhooks(request).delete(webhook_id)


def _webhooks(request: web.Request) -> Webhooks:
    return Webhooks(request.app[BOARD], request.app[SECRETS])


def _checked_fields(body: Registration | WebhookChange) -> dict[str, Any]:
    fields = {name: value for name, value in structs.asdict(body).items() if value is not UNSET}
    payload_of("the webhook", fields)
    try:
        msgpack.encode(fields)
        if "url" in fields:
            checked_url(fields["url"], "'url'")
    except (ValueError, OverflowError, WorkflowError) as error:
        raise Refused(str(error)) from None
    return fields
