"""A node's Kafka producers: one for each cluster and login, which all attempts share."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from callboard.activities.brokers.access import check_servers
from callboard.activities.brokers.inputs import KafkaRecord, body_of, headers_of
from callboard.activities.http.headers import scalar_text
from callboard.bus.brokers.kafka import Errors
from callboard.bus.outside import MESSAGE_ID_HEADER
from callboard.spec.errors import PermanentError, WorkflowError

_POLL_SEC = 0.1
_IDLE_SEC = 300
_PRODUCER = {
    "enable.idempotence": True,
    "linger.ms": 0,
    # Within an attempt's default time, so that its error says why.
    "message.timeout.ms": 30_000,
    "topic.metadata.propagation.max.ms": 5000,
    # As the Java client does, so that a key lands where other producers put it.
    "partitioner": "murmur2_random",
}
_PERMANENT = {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError._INVALID_ARG,
    KafkaError._UNKNOWN_PARTITION,
}


class _Producer:
    """The library reports deliveries only to a thread that polls it."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.errors = Errors()
        self.is_retired = False
        """It takes no more records, and its thread ends once those that it has are settled."""
        self._loop = asyncio.get_running_loop()
        self._producer = Producer(settings | self.errors.settings | _PRODUCER)
        self._retirement = self._loop.call_later(_IDLE_SEC, self.retire)
        self._thread = threading.Thread(target=self._poll, name="kafka", daemon=True)
        self._thread.start()

    async def produce(self, topic: str, **record: Any) -> Any:
        delivery = self._loop.create_future()
        self._retirement.cancel()
        self._retirement = self._loop.call_later(_IDLE_SEC, self.retire)
        try:
            self._producer.produce(topic, on_delivery=partial(self._delivered, delivery), **record)
            return await delivery
        except KafkaException as failure:
            if failure.args[0].fatal() or failure.args[0].code() == KafkaError._FATAL:
                self.retire()
            raise

    def retire(self) -> None:
        self._retirement.cancel()
        self.is_retired = True

    async def close(self) -> None:
        self.retire()
        self._producer.purge()
        await asyncio.to_thread(self._thread.join)

    def _poll(self) -> None:
        while not self.is_retired or len(self._producer):
            try:
                self._producer.poll(_POLL_SEC)
            except KafkaException:  # A fatal error, which each record's report repeats.
                self.is_retired = True

    def _delivered(self, delivery: asyncio.Future[Any], error: KafkaError | None, record: Any) -> None:
        def settle() -> None:
            if delivery.done():
                return
            if error is None:
                delivery.set_result(record)
            else:
                delivery.set_exception(KafkaException(error))

        with suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(settle)


class Producers:
    def __init__(self) -> None:
        self.by_settings: dict[tuple[tuple[str, Any], ...], _Producer] = {}

    async def publish(self, settings: dict[str, Any], record: KafkaRecord, message_id: str) -> dict[str, Any]:
        """Raises ValueError for bad input."""
        value, content_type = body_of(record)
        stated = headers_of(record)
        headers = {MESSAGE_ID_HEADER: message_id}
        if content_type is not None and "content-type" not in map(str.lower, stated):
            headers["content-type"] = content_type
        key = record.key
        if key is not None and not isinstance(key, bytes):
            key = scalar_text(key, "key", "input").encode()
        producer, partition = (
            await self._producer(settings, record),
            -1 if record.partition is None else record.partition,
        )
        try:
            stored = await producer.produce(
                record.topic, value=value, key=key, headers=headers | stated, partition=partition
            )
        except KafkaException as failure:
            error = failure.args[0]
            kind = PermanentError if error.code() in _PERMANENT else WorkflowError
            message = f"Kafka did not take the record for {record.topic}: {producer.errors.explain(error)}"
            raise kind(message, "KafkaError", error_detail={"code": error.name()}) from None
        return {"topic": stored.topic(), "partition": stored.partition(), "offset": stored.offset()}

    async def _producer(self, settings: dict[str, Any], record: KafkaRecord) -> _Producer:
        key = tuple(settings.items())
        if key not in self.by_settings or self.by_settings[key].is_retired:
            await check_servers(record)
            self.by_settings = {known: each for known, each in self.by_settings.items() if not each.is_retired}
        try:
            return self.by_settings.get(key) or self.by_settings.setdefault(key, _Producer(settings))
        except KafkaException as failure:
            raise ValueError(failure.args[0].str()) from None


@asynccontextmanager
async def open_producers() -> AsyncIterator[Producers]:
    producers = Producers()
    try:
        yield producers
    finally:
        await asyncio.gather(*(producer.close() for producer in producers.by_settings.values()))
