"""Throwaway pull consumers: without acks, in the server's memory, and starting just past a reader's own cursor.

Each has one filter. Given several, the server can skip the others' messages when one of them is purged.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import msgspec
from msgspec import Struct

from callboard.bus.broker import NoAnswer
from callboard.bus.nats.jetstream_api import JetStreamApi, Reply, Stored, ignoring
from callboard.bus.nats.wire import Message

NS = 10**9
_UNUSED_CONSUMER_SEC = 30
_INACTIVE_THRESHOLD_OVER_LIMIT = 10153
_PAGE_BYTES = 2 * 1024 * 1024
_PAGE_SEC = 1.0
_HASTY_SEC = 1.0
_HASTY_TRIES = 16
_OVERLAP_SEC = 0.1
_OVERLAPPING_TRIES = 4


class _Limits(Struct):
    max_batch: int = 0


class _Created(Reply):
    num_pending: int = 0
    config: _Limits = msgspec.field(default_factory=_Limits)


class Consumer(Struct, frozen=True):
    api: JetStreamApi
    path: str
    inbox: str
    pending: int
    """How many messages lay ahead of it when it was made."""
    max_batch: int
    """The server's limit on one pull; 0 for none."""

    def allowed(self, batch: int) -> int:
        return min(batch, self.max_batch or batch)

    async def pull(self, reply_to: str, request: dict[str, Any]) -> None:
        subject = f"{self.api.prefix}.CONSUMER.MSG.NEXT.{self.path}"
        await self.api.connection.publish(subject, msgspec.json.encode(request), reply_to)


def place_of(delivery: Message) -> tuple[int, int, int]:
    """Its sequence in the stream, its number among the consumer's deliveries, and when it was stored, in ns."""
    # $JS.ACK.<stream>.<consumer>.<tries>.<sequence>.<delivery>.<time>.<pending>; the longer form of the subject
    # has a domain and an account before the stream.
    tokens = delivery.reply.split(".")
    first = 5 if len(tokens) == 9 else 7
    return int(tokens[first]), int(tokens[first + 1]), int(tokens[first + 2])


async def _create(api: JetStreamApi, stream: str, name: str, pattern: str, after: int) -> tuple[str, _Created]:
    config = {
        "name": name,
        "filter_subject": pattern,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": after + 1,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": _UNUSED_CONSUMER_SEC * NS,
    }
    operation, request = f"CONSUMER.CREATE.{stream}.{name}.{pattern}", {"stream_name": stream, "config": config}
    with ignoring(_INACTIVE_THRESHOLD_OVER_LIMIT):
        return name, await api.call(operation, request, _Created)
    del config["inactive_threshold"]  # The stream's own limit then applies.
    return name, await api.call(operation, request, _Created)


async def _create_soon(api: JetStreamApi, stream: str, pattern: str, after: int) -> tuple[str, _Created]:
    """A cluster places a consumer on any of its stream's servers, also on one that is frozen or has just died. So
    another try is better than a long wait, unless so many have failed in a row that the server may only be slow.
    While the cluster is in trouble, the tries overlap."""
    failover = api.connection.failover
    tries: dict[str, asyncio.Task[tuple[str, _Created]]] = {}
    try:
        async with asyncio.timeout(_HASTY_SEC if api.consumers_given_up < _HASTY_TRIES else None):
            done: set[asyncio.Task[tuple[str, _Created]]] = set()
            while not done:
                name = os.urandom(12).hex()
                tries[name] = asyncio.create_task(_create(api, stream, name, pattern, after))
                pause_sec = _OVERLAP_SEC if failover.is_hasty and len(tries) < _OVERLAPPING_TRIES else None
                done, _ = await asyncio.wait(tries.values(), timeout=pause_sec, return_when=asyncio.FIRST_COMPLETED)
        name, created = min(done, key=lambda task: task.exception() is not None).result()
        del tries[name]
    except TimeoutError:
        api.consumers_given_up += 1
        failover.note_trouble()
        raise NoAnswer(f"no consumer of {stream} was made within {_HASTY_SEC:g} s") from None
    finally:
        for task in tries.values():
            task.cancel()
        for spare in tries:
            await _delete(api, f"{stream}.{spare}")
    api.consumers_given_up = 0
    return name, created


async def _delete(api: JetStreamApi, path: str) -> None:
    connection = api.connection
    with suppress(NoAnswer):  # The server removes it by itself in the end.
        await connection.publish(f"{api.prefix}.CONSUMER.DELETE.{path}", b"", connection.client.new_inbox())


@asynccontextmanager
async def open_consumer(
    api: JetStreamApi, stream: str, pattern: str, after: int, take: Callable[[Message], None]
) -> AsyncIterator[Consumer]:
    """`take` gets the answers to pulls whose reply subject is one token below the consumer's inbox."""
    inbox = api.connection.client.new_inbox()
    async with AsyncExitStack() as stack:
        listener = await api.connection.subscribe(f"{inbox}.*", take)
        stack.push_async_callback(listener.stop)
        name, created = await _create_soon(api, stream, pattern, after)
        stack.push_async_callback(_delete, api, f"{stream}.{name}")
        yield Consumer(api, f"{stream}.{name}", inbox, created.num_pending, created.config.max_batch)


async def pull_page(api: JetStreamApi, stream: str, pattern: str, after: int, end: int, most: int) -> list[Stored]:
    """The next messages up to `end`, with none left out between them. It may stop anywhere, so it proves no end."""
    page: list[Stored] = []
    is_over = asyncio.Event()
    bytes_to_come = _PAGE_BYTES

    def take(message: Message) -> None:
        nonlocal bytes_to_come
        if message.reply and not is_over.is_set():
            sequence, delivery, _ = place_of(message)
            if delivery == len(page) + 1 and after < sequence <= end:
                page.append(Stored(message.subject, sequence, message.data))
                bytes_to_come -= message.size
                if len(page) < most and bytes_to_come > 0:
                    return
        is_over.set()

    async with open_consumer(api, stream, pattern, after, take) as consumer:
        if most := consumer.allowed(min(most, consumer.pending)):
            await consumer.pull(f"{consumer.inbox}.page", {"batch": most, "max_bytes": _PAGE_BYTES, "no_wait": True})
            with suppress(TimeoutError):
                await asyncio.wait_for(is_over.wait(), _PAGE_SEC)
    is_over.set()
    return page
