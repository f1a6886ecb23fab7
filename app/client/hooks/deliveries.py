"""What a delivery says, once its signature has been checked: its data, its type and its id."""

from hashlib import sha256
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct

from callboard.actors.runtime.triggers.inbound import UnreadableEvent, read_json
from callboard.client.hooks.signatures import Headers
from callboard.spec.errors import Refused
from callboard.spec.program.triggers import Hook

_MOST_FIELDS = 1000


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
        # curl calls JSON a form unless it is told otherwise.
        if not content_type.lower().startswith("application/x-www-form-urlencoded") or body.lstrip()[:1] in b"{[":
            return read_json(body)
        fields = dict(parse_qsl(body.decode(), keep_blank_values=True, max_num_fields=_MOST_FIELDS))
        # That is how GitHub, and Slack's buttons, put JSON in a form.
        return read_json(fields["payload"].encode()) if fields.keys() == {"payload"} else fields
    except UnreadableEvent as unreadable:
        raise Refused(unreadable.reason) from None
    except ValueError:
        raise Refused(f"the body is not a form in UTF-8 of at most {_MOST_FIELDS} fields") from None


def _text_at(data: Any, *path: str) -> str | None:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, str) else None
