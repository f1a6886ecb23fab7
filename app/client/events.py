"""Events that reach the engine over HTTP, and the engine's own news: `board.events`."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import structs

from callboard.actors.behaviours.asking import ANSWER_TOPIC
from callboard.actors.behaviours.messages import Event
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import ROUTER, Route
from callboard.actors.runtime.triggers.inbound import UnreadableEvent, read_event
from callboard.bus.outside import Incoming
from callboard.client.handle import new_event
from callboard.spec.errors import Refused, WorkflowError
from callboard.spec.program.callers import CALLER, Forbidden
from callboard.spec.program.triggers import HOOK_TOPIC_PREFIX, WEBHOOK_TOPIC
from callboard.spec.values import codec

if TYPE_CHECKING:
    from callboard.actors.runtime.node.gateway import Gateway

_CREDENTIALS = frozenset({"authorization", "proxy-authorization", "cookie"})


def harmless_headers(given: Mapping[str, str]) -> dict[str, str]:
    """Those that may be stored, with names in lower case."""
    values: dict[str, list[str]] = {}
    for name, value in given.items():
        values.setdefault(name.lower(), []).append(value)
    return {name: ", ".join(found) for name, found in values.items() if name not in _CREDENTIALS}


def check_is_open(topic: str) -> None:
    """Refuses an event that would get round a signature or an assignee."""
    if topic.startswith(HOOK_TOPIC_PREFIX):
        raise Refused(f"topics that begin with {HOOK_TOPIC_PREFIX!r} carry only signed deliveries to /hooks")
    if topic == ANSWER_TOPIC and (caller := CALLER.get()) is not None and not caller.has("admin"):
        raise Forbidden(f"an event on {ANSWER_TOPIC!r} would answer a question, whomever it is for; use the inbox")


class Events:
    def __init__(self, session: Session, catalog: Catalog, clock: Clock) -> None:
        self._session = session
        self._catalog = catalog
        self._clock = clock

    @cached_property
    def _gateway(self) -> "Gateway":
        # It imports much of the node, which would make every command slower to start.
        from callboard.actors.runtime.node.gateway import Gateway

        return Gateway(self._session, self._catalog, self._clock)

    def from_http(self, topic: str, event_type: str | None, given: Mapping[str, str], body: bytes) -> Event:
        """The body is the data, or a CloudEvent in either mode. `given` are the request's headers."""
        check_is_open(topic)
        headers = harmless_headers(given)
        envelope = {name: value for name, value in headers.items() if name == "content-type" or name.startswith("ce-")}
        envelope["nats-msg-id"] = headers.get("idempotency-key", "")
        try:
            inbound = read_event(Incoming("", envelope, body), topic, event_type)
        except UnreadableEvent as unreadable:
            raise Refused(unreadable.reason) from None
        metadata = inbound.metadata | {"http": {"headers": headers}}
        del metadata["nats"]
        if (caller := CALLER.get()) is not None:
            metadata["sent_by"] = caller.name
        if "traceparent" in headers:
            metadata["traceparent"] = headers["traceparent"]
        event = new_event(
            topic, inbound.event_type or None, inbound.data, metadata, inbound.dedupe_key, self._clock.now_us()
        )
        return structs.replace(event, event_id=inbound.event_id or event.event_id)

    async def request(self, event: Event) -> Any:
        """Ask the runs that triggers choose. Raises WorkflowError, with a code in its `error_detail`."""
        answer = await self._gateway.request(event)
        if (failure := answer.failure) is not None:
            raise WorkflowError(failure.message, failure.error_type or None, error_detail={"code": failure.code or 500})
        return codec.decode(answer.value)

    def has_webhook_for(self, name: str) -> bool:
        return bool(self._catalog.triggers.on_topic(WEBHOOK_TOPIC, name))

    async def tell_webhooks(self, name: str, payload: Any, event_id: str, at_us: int) -> None:
        """Of something that has happened already, so a store that takes no new work still takes this."""
        event = new_event(WEBHOOK_TOPIC, name, payload, None, event_id, at_us)
        await self._session.call_partition(ROUTER, Route(event))
