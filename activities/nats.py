"""`nats.publish` and `nats.request`: messages to any NATS client, over the node's own connection."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from callboard.activities.common.declaring import AT_MOST_ONCE, REPEATABLE, checking_input, declare
from callboard.activities.http.headers import header_text
from callboard.bus.broker import Keyspace
from callboard.spec.errors import PermanentError, WorkflowError
from callboard.spec.program.activities import ActivityContext
from callboard.spec.program.subjects import MAX_SUBJECT_BYTES
from callboard.spec.values.json_form import json_form

PUBLISH = "nats.publish"
REQUEST = "nats.request"

_DEFAULT_PREFIX = "callboard"
_ENGINE_WORDS = frozenset({"notice", *(keyspace.value for keyspace in Keyspace if not keyspace.keeps_last_only)})
_NOT_IN_A_SUBJECT = re.compile(r"[\s\x00-\x1f\x7f\ud800-\udfff]")
_MESSAGE_ID = "Nats-Msg-Id"
_BAD_REQUEST = 400


class Message(Struct, frozen=True, kw_only=True):
    """Sends a NATS request, and gives the response's data."""

    subject: str
    data: Any = None
    headers: dict[str, Any] = {}


class Publication(Message, frozen=True, kw_only=True):
    """Publishes a NATS message. Gives null or, with `jetstream`, `stream`, `sequence` and `duplicate`."""

    jetstream: bool = False


class _Refusal(Struct):
    code: int = 0
    err_code: int = 0
    description: str = ""


class _Ack(Struct):
    stream: str = ""
    seq: int = 0
    duplicate: bool = False
    error: _Refusal | None = None


def _subject_fault(subject: str, prefix: str) -> str | None:
    tokens = subject.split(".")
    if _NOT_IN_A_SUBJECT.search(subject):
        return "holds whitespace or a control character"
    if "*" in subject or ">" in subject:
        return "holds a wildcard"
    if "" in tokens:
        return "has an empty part"
    if len(subject.encode()) > MAX_SUBJECT_BYTES:
        return f"is longer than {MAX_SUBJECT_BYTES:,} bytes"
    if subject.startswith("$"):
        return "is one of the server's own"
    if len(tokens) > 1 and tokens[0] == prefix and tokens[1] in _ENGINE_WORDS:
        return "is one of Callboard's own"
    return None


def _prepare(message: Message, context: ActivityContext) -> tuple[str, bytes, dict[str, str]]:
    """Raises ValueError."""
    if fault := _subject_fault(message.subject, context.nats.prefix if context.nats else _DEFAULT_PREFIX):
        raise ValueError(f"the subject {message.subject[:80]!r} {fault}")
    headers = {_MESSAGE_ID: context.key}
    for name, value in message.headers.items():
        if value is not None:
            # The server knows the id under one spelling only.
            headers[_MESSAGE_ID if name.lower() == "nats-msg-id" else name] = header_text(name, value)
    text = json.dumps(json_form(message.data), separators=(",", ":"), ensure_ascii=False)
    # Half a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
    return message.subject, text.encode(errors="backslashreplace"), headers


@contextmanager
def _sending(activity: str) -> Iterator[None]:
    """Another attempt cannot mend bad input, or a subject that the server denies."""
    try:
        with checking_input(activity):
            yield
    except PermissionError as error:
        raise PermanentError(str(error), "PermissionError") from None


async def _ask(activity: str, message: Message, context: ActivityContext) -> tuple[bytes, dict[str, str]]:
    with _sending(activity):
        prepared = _prepare(message, context)
        if context.nats and (response := await context.nats.request(*prepared)):
            return response
    missing = "no stream takes" if activity == PUBLISH else "nothing answers on"
    cause = "" if context.nats else ": this run has no server"
    raise WorkflowError(f"{missing} {message.subject}{cause}", "NoRespondersError")


async def _publish(publication: Publication, context: ActivityContext) -> dict[str, Any] | None:
    if publication.jetstream:
        body, _ = await _ask(PUBLISH, publication, context)
        return _receipt(publication.subject, body)
    with _sending(PUBLISH):
        prepared = _prepare(publication, context)
        if context.nats:
            await context.nats.publish(*prepared)
    return None


def _receipt(subject: str, body: bytes) -> dict[str, Any]:
    try:
        ack = msgspec.json.decode(body, type=_Ack)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        ack = _Ack()
    if refusal := ack.error:
        kind = PermanentError if refusal.code == _BAD_REQUEST else WorkflowError
        detail = {"code": refusal.code, "err_code": refusal.err_code}
        raise kind(f"JetStream refused {subject}: {refusal.description}", "JetStreamError", error_detail=detail)
    # A replicated server answers with the sequence 0 while it has not decided.
    if not (ack.stream and ack.seq):
        raise WorkflowError(f"the answer on {subject} does not say that the message was stored", "JetStreamError")
    return {"stream": ack.stream, "sequence": ack.seq, "duplicate": ack.duplicate}


async def _request(request: Message, context: ActivityContext) -> Any:
    body, given = await _ask(REQUEST, request, context)
    headers = {name.lower(): value for name, value in given.items()}
    problem, code = headers.get("nats-service-error"), headers.get("nats-service-error-code")
    if problem is None and code is None:
        return _response_data(body)
    detail = {"code": int(code) if code and re.fullmatch(r"[0-9]{1,9}", code) else code, "data": _response_data(body)}
    raise WorkflowError(problem or f"{request.subject} answered with an error", "ServiceError", error_detail=detail)


def _response_data(body: bytes) -> Any:
    text = body.decode("utf-8-sig", errors="replace")
    try:
        return msgspec.json.decode(text) if text else None
    except (msgspec.DecodeError, RecursionError):
        return text


ACTIVITIES = (
    declare(PUBLISH, Publication, lambda _: REPEATABLE, _publish),
    declare(REQUEST, Message, lambda _: AT_MOST_ONCE, _request),
)
