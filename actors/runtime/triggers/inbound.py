"""Reads an event out of a message that any NATS client may have sent: JSON, text, a form or a CloudEvent."""

import re
from base64 import b64decode
from codecs import BOM_UTF8, lookup
from typing import Any
from urllib.parse import parse_qs, unquote

import msgspec
from msgspec import Struct

from callboard.bus.outside import BrokerDetails, Incoming
from callboard.spec.limits import NESTING
from callboard.spec.values.long_numbers import decode_json

_TARGET = "callboard-target"
_MOST_FIELDS = 1000
_FORM = "application/x-www-form-urlencoded"
_REQUIRED_ATTRIBUTES = ("specversion", "id", "source", "type")
_CHARSET = re.compile(r';\s*charset="?([\w.-]+)', re.IGNORECASE)
_OTHER_PREFIXES = re.compile(r"ce_|cloudevents[_:]")
_NOT_CHARSETS = ("unicode-escape", "raw-unicode-escape")  # They read Python literals.

_Attributes = dict[str, Any]


class UnreadableEvent(Exception):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class _NotJson(UnreadableEvent):
    pass


class Inbound(Struct, frozen=True):
    topic: str
    event_type: str
    data: Any
    metadata: dict[str, Any]
    event_id: str | None
    dedupe_key: str | None
    """Equal for repeats of one event. It is the id, except that a CloudEvent's id counts only within its source."""
    target: str | None


def read_event(incoming: Incoming, topic: str, event_type: str | None) -> Inbound:
    """With no `event_type`, it is a CloudEvent's own type, or else the subject. Raises UnreadableEvent."""
    headers = {name.lower(): value for name, value in incoming.headers.items()}
    target = headers.get(_TARGET)
    if target == "":  # It was meant for one run, so it must not be offered to all triggers.
        raise UnreadableEvent("the header Callboard-Target is empty")
    metadata, message_id = metadata_of(incoming), headers.get("nats-msg-id")
    if type(incoming.origin) is BrokerDetails:
        headers, message_id = dict(map(_as_on_nats, headers.items())), incoming.origin.message_id
    data, attributes = _read_body(incoming.data, headers)
    event_id = dedupe_key = message_id or None
    if attributes is not None:
        metadata["cloudevent"] = attributes
        if event_id is None:
            event_id, source = attributes["id"], attributes["source"]
            dedupe_key = f"cloudevent:{len(source)}:{source}:{event_id}"
    if event_type is None:
        event_type = incoming.subject if attributes is None else attributes["type"]
    return Inbound(topic, event_type, data, metadata, event_id, dedupe_key, target)


def metadata_of(incoming: Incoming) -> dict[str, Any]:
    if type(origin := incoming.origin) is BrokerDetails:
        return {origin.broker: origin.facts}
    facts = {
        "subject": incoming.subject,
        "headers": incoming.headers,
        "stream": incoming.stream,
        "sequence": incoming.sequence or None,
    }
    return {"nats": facts}


def _as_on_nats(header: tuple[str, str]) -> tuple[str, str]:
    """The CloudEvents bindings for Kafka and AMQP have prefixes of their own, and no percent-encoding."""
    prefix = _OTHER_PREFIXES.match(header[0])
    return header if prefix is None else (f"ce-{header[0][prefix.end() :]}", header[1].replace("%", "%25"))


def target_of(incoming: Incoming) -> str | None:
    return next((value for name, value in incoming.headers.items() if name.lower() == _TARGET), None)


def _read_body(body: bytes, headers: dict[str, str]) -> tuple[Any, _Attributes | None]:
    content_type = headers.get("content-type")
    if content_type and (media_type := _media_type(content_type)).startswith("application/cloudevents"):
        if media_type not in ("application/cloudevents", "application/cloudevents+json"):
            raise UnreadableEvent(f"{media_type[:80]} is not understood: send one CloudEvent a message, as JSON")
        return _read_structured(_parse_json(body), body)
    if "ce-specversion" in headers:
        attributes = {name[3:]: unquote(value) for name, value in headers.items() if name.startswith("ce-")}
        if content_type:
            attributes.setdefault("datacontenttype", content_type)
        _check_attributes(attributes)
        return _read_data(body, attributes.get("datacontenttype") or "application/json"), attributes
    value = _parse_plain(body, content_type or "")
    if type(value) is dict and "specversion" in value and _missing_attribute(value) is None:
        return _read_structured(value, body)
    return _within_nesting(value, body), None


def read_plain(body: bytes, content_type: str) -> Any:
    """JSON, text or a form. Raises UnreadableEvent."""
    return _within_nesting(_parse_plain(body, content_type), body)


def _parse_plain(body: bytes, content_type: str) -> Any:
    """Clients label JSON wrongly: `curl -d` as a form, and a browser's `fetch` as text."""
    media_type = _media_type(content_type)
    is_text = _is_textual(media_type) and not _is_json(media_type)
    if not is_text and media_type != _FORM:
        return _parse_json(body)
    begins_as_json = body.removeprefix(BOM_UTF8).lstrip().startswith((b"{", b"["))
    try:
        if begins_as_json or not is_text:
            return _parse_json(body)
    except _NotJson:
        if not is_text and (begins_as_json or b"=" not in body):
            raise
    return _read_data(body, content_type) if is_text else _read_form(body)


def _read_form(body: bytes) -> dict[str, str | list[str]]:
    """A field that is repeated gives a list."""
    try:
        fields = parse_qs(
            body.decode().strip("\r\n"), keep_blank_values=True, errors="strict", max_num_fields=_MOST_FIELDS
        )
    except ValueError:
        raise UnreadableEvent(f"the body is not a form in UTF-8 of at most {_MOST_FIELDS} fields") from None
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}


def _read_structured(attributes: Any, body: bytes) -> tuple[Any, _Attributes]:
    if type(attributes) is not dict:
        raise UnreadableEvent("a CloudEvent must be a JSON object")
    _check_attributes(attributes)
    data, encoded = attributes.pop("data", None), attributes.pop("data_base64", None)
    _within_nesting({"cloudevent": attributes}, body)
    if encoded is None:
        return _within_nesting(data, body), attributes
    if data is not None:
        raise UnreadableEvent("the CloudEvent has both data and data_base64")
    try:
        content = b64decode(encoded, validate=True)
    except (TypeError, ValueError):
        raise UnreadableEvent("the CloudEvent's data_base64 is not Base64") from None
    return _read_data(content, str(attributes.get("datacontenttype"))), attributes


def _missing_attribute(attributes: _Attributes) -> str | None:
    for name in _REQUIRED_ATTRIBUTES:
        value = attributes.get(name)
        if not value or type(value) is not str:
            return name
    return None


def _check_attributes(attributes: _Attributes) -> None:
    if name := _missing_attribute(attributes):
        raise UnreadableEvent(f"the CloudEvent needs text as its {name!r}")


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _is_json(media_type: str) -> bool:
    return media_type.endswith(("/json", "+json"))


def _is_textual(media_type: str) -> bool:
    return media_type.startswith("text/") or media_type.endswith(("/xml", "+xml"))


def _read_data(content: bytes, content_type: str) -> Any:
    """A value for a JSON type, text for a textual one, and bytes for any other."""
    media_type = _media_type(content_type)
    if _is_json(media_type):
        return read_json(content)
    if not content:
        return None
    stated = _CHARSET.search(content_type)
    if not (stated or _is_textual(media_type)):
        return content
    charset = stated[1] if stated else "utf-8"
    try:
        if lookup(charset).name in _NOT_CHARSETS:
            raise LookupError(charset)
        return content.decode(charset)
    except (LookupError, ValueError):
        raise UnreadableEvent(f"the data is not text in the charset {charset[:40]}") from None


def read_json(body: bytes) -> Any:
    """Raises UnreadableEvent."""
    return _within_nesting(_parse_json(body), body)


def _parse_json(body: bytes) -> Any:
    body = body.removeprefix(BOM_UTF8)
    try:
        return decode_json(body) if body else None
    except UnicodeDecodeError:
        raise _NotJson("the body is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise _NotJson(f"the body is not JSON: {str(error).removeprefix('JSON is malformed: ')}") from None
    except RecursionError:
        raise UnreadableEvent(NESTING.exceeded_by("the body's nesting")) from None


def _within_nesting(value: Any, source: bytes) -> Any:
    # Few bodies have enough brackets to be worth a walk.
    if source.count(b"[") + source.count(b"{") < NESTING.value:
        return value
    level = [value]
    for _ in range(NESTING.value + 1):
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        if not containers:
            return value
        level = [item for container in containers for item in container]
    raise UnreadableEvent(NESTING.exceeded_by("the body's nesting"))
