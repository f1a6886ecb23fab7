"""Reads every partition of a Kafka topic, from offsets that Callboard keeps itself. It joins no consumer group."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from callboard.bus.brokers.feed import BrokerFeed, Missing, Remaining
from callboard.bus.outside import MESSAGE_ID_HEADER, BrokerDetails, Incoming

_T = TypeVar("_T")

_PATIENCE_SEC = 5
_POLL_SEC = 0.1
_DESCRIBE_SEC = 5
_RECORDS_AT_ONCE = 2000
_NO_TOPIC_ID = "AAAAAAAAAAAAAAAAAAAAAA"
"""From a broker that is older than topic ids."""
_CONSUMER = {
    "group.id": "callboard",  # The library wants one, though nothing is ever stored under it.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    # A transaction's markers take offsets but are no records, so only this tells that a partition is at its end.
    "enable.partition.eof": True,
    "queued.max.messages.kbytes": 16 * 1024,
    "fetch.queue.backoff.ms": 10,
}

_log = logging.getLogger("callboard")
_library_log = logging.getLogger("callboard.kafka")
_library_log.setLevel(logging.CRITICAL)  # It would log each try to connect. `Errors` keeps the cause.


class Errors:
    """The library tells why it cannot connect only to a callback, and lets the call itself time out."""

    def __init__(self) -> None:
        self._latest: str | None = None
        self.settings: dict[str, Any] = {"error_cb": self._note, "logger": _library_log, "client.id": "callboard"}

    def explain(self, error: KafkaError) -> str:
        is_vague = error.code() in (KafkaError._TIMED_OUT, KafkaError._MSG_TIMED_OUT, KafkaError._TRANSPORT)
        return f"{error.str()} ({self._latest})" if is_vague and self._latest else error.str()

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._latest = error.str()


async def read_topic(feed: BrokerFeed, settings: dict[str, Any], topic: str) -> NoReturn:
    errors = Errors()
    reader = _TopicReader(feed, settings | errors.settings | {"allow.auto.create.topics": False}, topic)
    try:
        await reader.read()
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC):
            raise Missing(f"there is no topic {topic!r}") from None
        raise ConnectionError(errors.explain(error)) from None
    finally:
        reader.close()


class _TopicReader:
    def __init__(self, feed: BrokerFeed, settings: dict[str, Any], topic: str) -> None:
        self._feed = feed
        self._topic = topic
        # A broker answers one connection's requests in turn, so a question would wait behind the consumer's fetch.
        self._admin = AdminClient(settings)
        self._consumer = Consumer(settings | _CONSUMER)
        self._thread = ThreadPoolExecutor(1, "kafka")
        """All calls to the consumer are made there, so that it is never closed in the middle of one."""
        self._read_until_us: dict[int, int] = {}
        """For each partition that is being read, a time before which it has nothing more."""
        self._described_at = 0.0

    async def read(self) -> NoReturn:
        created, partitions = await self._describe()
        await self._place(created, partitions)
        await self._feed.watch(self._look, self._keep_fetching())

    def close(self) -> None:
        self._thread.submit(self._consumer.close)
        self._thread.shutdown(wait=False)

    async def _place(self, created: str, partitions: list[int]) -> None:
        """Begin to read those partitions."""
        feed = self._feed
        firsts, ends = await self._ask(OffsetSpec.earliest(), partitions), await self._ends(partitions)
        if _is_another(feed.created, created):
            _log.warning("%s is another topic than before, so it is read from its beginning", feed.name)
            feed.offsets = firsts
        elif not feed.offsets and feed.begins_at_us:
            found = await self._ask(OffsetSpec.for_timestamp(feed.begins_at_us // 1000), partitions)
            feed.offsets = {number: offset if offset >= 0 else ends[number] for number, offset in found.items()}
        for number in partitions:
            offset = feed.offsets.setdefault(number, firsts[number])
            if offset < firsts[number]:
                missed = firsts[number] - offset
                _log.warning("%d records of %s, partition %d, were removed unread", missed, feed.name, number)
                feed.offsets[number] = firsts[number]
            elif offset > ends[number]:
                # With an id it is known to be the same log, cut short. Without one it may be a new topic.
                feed.offsets[number] = (ends if _topic_id_in(created) else firsts)[number]
                _log.warning(
                    "%s, partition %d, goes back from %d to %d", feed.name, number, offset, feed.offsets[number]
                )
            self._read_until_us[number] = 0
        if _topic_id_in(created) or not feed.created or _is_another(feed.created, created):
            feed.created = created
        feed.mark()
        places = [TopicPartition(self._topic, number, feed.offsets[number]) for number in partitions]
        await self._in_thread(lambda: self._consumer.incremental_assign(places))

    async def _look(self) -> Remaining:
        feed, now_us = self._feed, self._feed.now_us()
        if time.monotonic() - self._described_at > _DESCRIBE_SEC:
            created, partitions = await self._describe()
            if _is_another(feed.created, created):
                raise ConnectionError("the topic has been made again")
            if added := [number for number in partitions if number not in self._read_until_us]:
                await self._place(created, added)
        ends = await self._ends(list(self._read_until_us))
        for number, end in ends.items():
            if feed.offsets[number] >= end:
                self._read_until_us[number] = now_us
        return lambda: sum(max(end - feed.offsets[number], 0) for number, end in ends.items())

    async def _describe(self) -> tuple[str, list[int]]:
        """`cluster/topic` by their ids, of which the second may be unknown, and the partitions."""
        self._described_at, topic_id = time.monotonic(), ""
        listing = asyncio.get_running_loop().run_in_executor(None, self._admin.list_topics, self._topic, _PATIENCE_SEC)
        (cluster,) = await self._answers([listing])
        if (error := cluster.topics[self._topic].error) is not None:
            raise KafkaException(error)
        if cluster.controller_id in cluster.brokers:  # The library puts this question only to the controller.
            asked = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=_PATIENCE_SEC)
            (topic,) = await self._answers(asked.values())
            topic_id = str(topic.topic_id).replace(_NO_TOPIC_ID, "")
        return f"{cluster.cluster_id or ''}/{topic_id}", sorted(cluster.topics[self._topic].partitions)

    async def _ends(self, partitions: list[int]) -> dict[int, int]:
        return await self._ask(OffsetSpec.latest(), partitions)

    async def _ask(self, spec: Any, partitions: list[int]) -> dict[int, int]:
        wanted = {TopicPartition(self._topic, number): spec for number in partitions}
        asked = self._admin.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=_PATIENCE_SEC
        )
        answers = await self._answers(asked.values())
        return {place.partition: answer.offset for place, answer in zip(asked, answers, strict=True)}

    async def _answers(self, futures: Iterable[Any]) -> list[Any]:
        answers = await asyncio.gather(*map(asyncio.wrap_future, futures), return_exceptions=True)
        self._admin.poll(0)  # For its errors.
        if failure := next((answer for answer in answers if isinstance(answer, BaseException)), None):
            raise failure
        return answers

    async def _in_thread(self, call: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call)

    async def _keep_fetching(self) -> NoReturn:
        while True:
            await self._feed.room()
            self._hand_over(await self._in_thread(self._fetch))

    def _fetch(self) -> list[Any]:
        """`consume` alone would wait for its whole time, to fill the list."""
        first = self._consumer.poll(_POLL_SEC)
        return [] if first is None else [first, *self._consumer.consume(_RECORDS_AT_ONCE, 0)]

    def _hand_over(self, records: list[Any]) -> None:
        feed, topic, read_until_us = self._feed, self._topic, self._read_until_us
        now_us, current, others_us = feed.now_us(), None, 0
        for record in records:
            if (error := record.error()) is not None:
                self._take_error(record, error)
                continue
            number, offset, written_ms = record.partition(), record.offset(), record.timestamp()[1]
            if number != current:
                current = number
                others_us = min((until for other, until in read_until_us.items() if other != number), default=now_us)
            # The time is mostly the producer's word, so it is held to what is known of when the record came.
            stored_at_us = min(max(written_ms * 1000, read_until_us[number]), now_us) if written_ms > 0 else now_us
            read_until_us[number], feed.offsets[number] = stored_at_us, offset + 1
            headers = _headers_of(record)
            facts = {
                "topic": topic,
                "partition": number,
                "offset": offset,
                "key": _key_of(record),
                "timestamp_ms": written_ms if written_ms > 0 else None,
                "headers": headers,
            }
            message_id, place = headers.get(MESSAGE_ID_HEADER), (number, offset)
            origin = BrokerDetails("kafka", facts, message_id, min(stored_at_us, others_us), place)
            body = record.value() or b""
            feed.hand_over(Incoming(topic, headers, body, feed.name, feed.sequence + 1, stored_at_us, origin))

    def _take_error(self, record: Any, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            number = record.partition()
            self._feed.offsets[number] = max(self._feed.offsets[number], record.offset())
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # The group is not used.
            raise KafkaException(error)


def _topic_id_in(created: str) -> str:
    return created.partition("/")[2]


def _is_another(before: str, now: str) -> bool:
    ids = zip(before.partition("/")[::2], now.partition("/")[::2], strict=True)
    return any(old and new and old != new for old, new in ids)


def _key_of(record: Any) -> str | bytes | None:
    key: bytes | None = record.key()
    try:
        return None if key is None else key.decode()
    except UnicodeDecodeError:
        return key


def _headers_of(record: Any) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in record.headers() or ():
        text = (value or b"").decode(errors="replace")
        headers[name] = f"{headers[name]}, {text}" if name in headers else text
    return headers
