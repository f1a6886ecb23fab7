"""A run's dealings with other runs: events, requests, replies, and children that it does not wait for."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from callboard.actors.behaviours.calls import Receiver, child_id
from callboard.actors.behaviours.core import Core
from callboard.actors.behaviours.effects import Note, Open, Send
from callboard.actors.behaviours.messages import (
    CLIENT_CORRELATION,
    Cancel,
    Deliver,
    Event,
    Failure,
    Pause,
    Reply,
    Resume,
    Retry,
    Settled,
    Start,
    Terminate,
    printable,
)
from callboard.actors.behaviours.ties import ChildLink
from callboard.spec.errors import ReplyError, WorkflowError
from callboard.spec.limits import UNTAKEN_BYTES, UNTAKEN_EVENTS
from callboard.spec.values import codec
from callboard.spec.values.codec import Payload

# An operation here has no retries, so the attempt number is free to tell its two answers apart.
_RECEIPT = 0
CHILD_ENDED = 1

_MAPPINGS = dict, Mapping
_RETURN_ADDRESS = ("correlation_id", "reply_to", "reply_topic")

ReplyAddress = tuple[str, str, str]
"""Those three."""


def reply_address_in(request: Any) -> ReplyAddress | None:
    """Of a request's event, or its metadata."""
    if isinstance(request, _MAPPINGS) and "correlation_id" not in request:
        request = request.get("metadata")
    address = request if isinstance(request, _MAPPINGS) else {}
    correlation_id, to, topic = address.get("correlation_id"), address.get("reply_to"), address.get("reply_topic")
    if not (isinstance(correlation_id, str) and isinstance(to, str) and isinstance(topic, str)):
        return None
    return printable(correlation_id), printable(to), printable(topic)


def checked_reply_address(request: Any) -> ReplyAddress:
    if (address := reply_address_in(request)) is None:
        message = "reply_to needs a request's event or its metadata, with correlation_id, reply_to and reply_topic"
        raise ReplyError(message)
    return address


def mailbox_full(run_id: str, untaken_events: int) -> str:
    limit = UNTAKEN_EVENTS if untaken_events >= UNTAKEN_EVENTS.value else UNTAKEN_BYTES
    return limit.exceeded_by(f"the mailbox of {run_id!r}")


class Post:
    __slots__ = ("_core", "_receivers", "children")

    def __init__(self, core: Core, children: dict[int, str]) -> None:
        self._core = core
        self._receivers: dict[int, Receiver] = {}
        self.children = children
        """The runs to cancel when this one ends, by the operation that started them."""

    def expect(self, operation: int, receiver: Receiver) -> int:
        self._receivers[operation] = receiver
        return operation

    def abandon(self, operation: int) -> None:
        self._receivers.pop(operation, None)

    def correlation_id(self, operation: int) -> str:
        """For the reply that the operation waits for."""
        return f"{self._core.incarnation.hex()}-{operation}"

    def post_to_self(self, event: Event) -> None:
        if len(self._core.mailbox) >= UNTAKEN_EVENTS.value:
            raise WorkflowError(mailbox_full(self._core.id, len(self._core.mailbox)), "EventDeliveryError")
        self._core.mailbox.post(event)

    def send(self, to: str, event: Event, receiver: Receiver) -> int:
        operation = self.expect(self._core.next_number(), receiver)
        self._core.rounds.note_call()
        self._core.effects.append(Send(to, Deliver(event), self._core.address(operation, _RECEIPT)))
        return operation

    def order(
        self,
        to: str,
        order: Cancel | Terminate | Retry | Pause | Resume | Deliver,
        operation: int,
        receiver: Receiver,
        by: str,
    ) -> None:
        """As an operator would give it. The receiver gets None, or the refusal."""
        self.expect(operation, receiver)
        self._core.effects.append(Send(to, order, self._core.address(operation, _RECEIPT), by))

    def start_child(self, name: str, start: Start, receiver: Receiver, *, detached: bool) -> tuple[int, str]:
        operation = self._core.next_number()
        run_id = child_id(self._core, name, operation, CHILD_ENDED)
        self.open(run_id, Open(start, "generated"), detached=detached, operation=operation)
        self._core.observer.child_started(run_id)
        return self.expect(operation, receiver), run_id

    def start_entity(self, run_id: str, start: Start, receiver: Receiver, *, detached: bool) -> int:
        return self.expect(self.open(run_id, Open(start, "entity"), detached=detached), receiver)

    def request(
        self,
        to: str,
        topic: str,
        event_type: str | None,
        data: Payload,
        metadata: dict[Any, Any],
        reply_topic: str,
        receiver: Receiver,
    ) -> int:
        core = self._core
        operation = core.next_number()
        metadata |= zip(_RETURN_ADDRESS, (self.correlation_id(operation), core.id, reply_topic), strict=True)
        event = core.new_event(topic, event_type, data, codec.encode(metadata))
        if to == core.id:
            self.post_to_self(event)
        else:
            core.rounds.note_call()
            core.effects.append(Send(to, Deliver(event, is_request=True), core.address(operation, _RECEIPT)))
        return self.expect(operation, receiver)

    def reply(self, address: ReplyAddress, event_type: str | None, data: Payload, metadata: dict[Any, Any]) -> None:
        core, (correlation_id, to, topic) = self._core, address
        metadata["correlation_id"] = correlation_id
        event = core.new_event(topic, event_type, data, codec.encode(metadata))
        core.requests.answered(correlation_id)
        if correlation_id.startswith(CLIENT_CORRELATION):
            failure = _service_error(metadata["error"]) if "error" in metadata else None
            core.effects.append(Send(to, Reply(correlation_id, event, failure)))
        elif to == core.id:
            self.take_reply(Reply(correlation_id, event))
        else:
            core.effects.append(Send(to, Reply(correlation_id, event)))

    def take_reply(self, reply: Reply) -> None:
        incarnation, _, operation = reply.correlation_id.partition("-")
        is_ours = incarnation == self._core.incarnation.hex() and operation.isdecimal() and len(operation) < 20
        if is_ours and (receiver := self._receivers.pop(int(operation), None)):
            receiver(reply.event.as_mapping(self._core.decode) if reply.failure is None else reply.failure.error())
        elif not reply.is_refusal:
            self._core.effects.append(Note("unconsumed", "no request waits for this reply", reply.event))

    def settle(self, settled: Settled) -> None:
        if settled.attempt == CHILD_ENDED or codec.decode(settled.value) is not True:
            self.children.pop(settled.operation, None)  # It has ended, or it was not this run that started it.
        if settled.attempt == _RECEIPT and (receiver := self._receivers.pop(settled.operation, None)):
            receiver(None if settled.failure is None else settled.failure.error())

    def cancel_children(self, *, may_resume: bool) -> None:
        for operation, run_id in self.children.items():
            self._core.effects.append(Send(run_id, Cancel(self._core.address(operation, CHILD_ENDED), may_resume)))

    def resume_children(self) -> None:
        for operation, run_id in self.children.items():
            address = self._core.address(operation, CHILD_ENDED)
            self._core.effects.append(Send(run_id, Retry(address), address))

    def open(self, run_id: str, request: Open, *, detached: bool, operation: int | None = None) -> int:
        core = self._core
        operation = operation or core.next_number()
        if not detached:
            self.children[operation] = run_id
            core.new_children.append(ChildLink(run_id, operation, CHILD_ENDED))
            start = structs.replace(request.start, parent=core.address(operation, CHILD_ENDED))
            request = structs.replace(request, start=start)
        core.rounds.note_call()
        core.effects.append(Send(run_id, request, core.address(operation, _RECEIPT)))
        return operation


def _service_error(written: Any) -> Failure | None:
    """What a reply's `metadata.error` tells a requester outside."""
    if written is None:
        return None
    error = written if isinstance(written, Mapping) else {"message": written}
    code = str(error.get("code"))
    is_code = code.isascii() and code.isdecimal() and len(code) < 10 and int(code) > 0
    return Failure("ServiceError", printable(error.get("message") or "error"), code=int(code) if is_code else 500)
