"""What a delivery says, once its signature has been checked: its data, its type and its id."""

from hashlib import sha256
from typing import Any

from msgspec import Struct

from callboard.actors.runtime.triggers.inbound import UnreadableEvent, read_json, read_plain
from callboard.client.hooks.signatures import Headers
from callboard.spec.errors import Refused
from callboard.spec.program.triggers import Hook


class Delivery(Struct, frozen=True):
    data: Any
    event_type: str | None
    id: str
    challenge: str | None = None
    """Slack asks to have this repeated when the address is first given to it. That is no event."""


def delivery_of(hook: Hook, headers: Headers, body: bytes, signed: bytes) -> Delivery:
    data = _data_in(body, headers.get("content-type", ""))
    event_type, challenge = _text_at(data, "type"), None
    match hook.verify:
        case "stripe":
            own_id = _text_at(data, "id")
        case "github":
            event_type, own_id = headers.get("x-github-event"), headers.get("x-github-delivery")
        case "slack":
            challenge = _text_at(data, "challenge") if event_type == "url_verification" else None
            event_type = _text_at(data, "event", "type") or event_type or _text_at(data, "command")
            own_id = _text_at(data, "event_id")
        case "standard":
            own_id = headers["webhook-id"]
        case "hmac":
            event_type, own_id = event_type or _text_at(data, "event"), headers.get(hook.id_header.lower())
    return Delivery(data, event_type or None, own_id or sha256(signed).hexdigest(), challenge)


def _data_in(body: bytes, content_type: str) -> Any:
    try:
        data = read_plain(body, content_type)
        # That is how GitHub, and Slack's buttons, put JSON in a form.
        is_wrapped = isinstance(data, dict) and body.startswith(b"payload=") and b"&" not in body
        return read_json(data["payload"].encode()) if is_wrapped else data
    except UnreadableEvent as unreadable:
        raise Refused(unreadable.reason) from None


def _text_at(data: Any, *path: str) -> str | None:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, str) else None
