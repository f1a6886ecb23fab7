"""What the two activities take."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from callboard.activities.http.headers import scalar_text
from callboard.spec.program.brokers import KAFKA_TOPIC, LONGEST_AMQP_NAME, KafkaCluster
from callboard.spec.values.json_form import json_text

KAFKA_PUBLISH = "kafka.publish"
RABBIT_PUBLISH = "rabbit.publish"


class KafkaRecord(KafkaCluster, frozen=True, kw_only=True):
    """Writes a record to a Kafka topic. Gives `topic`, `partition` and `offset`."""

    topic: Annotated[str, Meta(pattern=KAFKA_TOPIC)]
    data: Any = None
    text: str | None = None
    key: Any = None
    headers: dict[str, Any] = {}
    partition: Annotated[int, Meta(ge=0, lt=2**31)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_body(self.data, self.text)


class RabbitMessage(Struct, frozen=True, kw_only=True):
    """Publishes a persistent message to RabbitMQ, and waits until the server confirms it. Gives `message_id`."""

    url_secret_key: str
    queue: str | None = None
    exchange: str | None = None
    routing_key: str | None = None
    data: Any = None
    text: str | None = None
    headers: dict[str, Any] = {}
    message_id: str | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    type: str | None = None
    mandatory: bool = True

    def __post_init__(self) -> None:
        _check_body(self.data, self.text)
        if bool(self.queue) == bool(self.exchange):
            raise ValueError("give either 'queue' or 'exchange'")
        if self.queue and self.routing_key is not None:
            raise ValueError("'routing_key' goes with 'exchange', and not with 'queue'")
        for field in ("queue", "exchange", "routing_key", "message_id", "correlation_id", "reply_to", "type"):
            if len((getattr(self, field) or "").encode()) > LONGEST_AMQP_NAME:
                raise ValueError(f"{field!r} is longer than {LONGEST_AMQP_NAME} bytes")


def _check_body(data: Any, text: str | None) -> None:
    if data is not None and text is not None:
        raise ValueError("give 'data' or 'text', and not both")


def body_of(message: KafkaRecord | RabbitMessage) -> tuple[bytes | None, str | None]:
    """With its content type."""
    if message.text is not None:
        return message.text.encode(), "text/plain; charset=utf-8"
    if message.data is None:
        return None, None
    if isinstance(message.data, bytes):
        return message.data, "application/octet-stream"
    # Half a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
    return json_text(message.data).encode(errors="backslashreplace"), "application/json"


def headers_of(message: KafkaRecord | RabbitMessage) -> dict[str, str]:
    return {name: scalar_text(value, name, "headers") for name, value in message.headers.items() if value is not None}
