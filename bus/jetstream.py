"""The broker on NATS JetStream.

A shelf is a stream or a key-value bucket, and a key is one of its subjects. With the prefix `callboard`:

    callboard_mail, _journal, _log, _ledger    streams on callboard.mail.<key> and so on
    callboard_runs, callboard_meta             key-value buckets
    callboard_objects                          an object store
    callboard.notice.<address>                 core NATS subjects, which store nothing
"""

import asyncio
from collections.abc import Callable

from nats.aio.msg import Msg

from callboard.bus.address import ServerAddress
from callboard.bus.broker import Feed, Item, Shelf, Subscription, checked_key
from callboard.bus.connection import Connection
from callboard.bus.feed import JetStreamFeed
from callboard.bus.jetstream_api import JetStreamApi
from callboard.bus.objects import Objects
from callboard.bus.streams import set_up, shelf_stream
from callboard.spec.errors import Refused

_SMALLEST_MAX_PAYLOAD = 16 * 1024
_LARGEST_MESSAGE = 1024 * 1024
_ROOM_FOR_HEADERS = 4096
_MOST_REPLICAS = 5


async def connect(address: ServerAddress) -> "JetStreamBroker":
    """Raises `Unavailable` or `Refused` at once if that fails. Afterwards the connection mends itself until closed."""
    connection = await Connection.open(address)
    if (max_payload := connection.client.max_payload) < _SMALLEST_MAX_PAYLOAD:
        await connection.close()
        raise Refused(
            f"the server at {address.redacted_url} has a max_payload of {max_payload} bytes; "
            f"raise it to {_SMALLEST_MAX_PAYLOAD} or more"
        )
    return JetStreamBroker(connection)


class JetStreamBroker:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.api = JetStreamApi(connection)
        # A leader's answer to a read holds the item in base64, and has to fit in a message as well.
        self.max_item_bytes = min(connection.client.max_payload, _LARGEST_MESSAGE) * 3 // 4 - _ROOM_FOR_HEADERS
        address = connection.address
        self._streams = {shelf: shelf_stream(address.prefix, shelf) for shelf in Shelf}
        # A bucket's own subjects do not cross from one domain to another.
        self._write_prefixes = {
            shelf: (f"{self.api.prefix}." if address.js_domain and shelf.keeps_last_only else "")
            + stream.subject_prefix
            for shelf, stream in self._streams.items()
        }
        self._notice_prefix = f"{address.prefix}.notice."
        self._objects = Objects(self.api, self.max_item_bytes)
        self._feeds: set[JetStreamFeed] = set()

    async def provision(self, replicas: int = 1) -> None:
        """Make whatever is missing of the store, and raise it to that many replicas. Any number of nodes may."""
        if not 1 <= replicas <= _MOST_REPLICAS:
            raise Refused(f"the number of replicas must be from 1 to {_MOST_REPLICAS}, not {replicas}")
        await self._set_up(replicas)

    async def is_provisioned(self) -> bool:
        """For a client that should make nothing. Without a store, every other call goes unanswered."""
        return await self._set_up(None)

    async def append(self, shelf: Shelf, key: str, data: bytes, after: int | None) -> int:
        self._check_size(data)
        return await self.api.write(self._write_prefixes[shelf] + checked_key(key), data, after)

    async def read_next(self, shelf: Shelf, key: str, after: int) -> Item | None:
        return await self.api.read_next(*self._locate(shelf, key), after)

    async def read_last(self, shelf: Shelf, key: str) -> Item | None:
        return await self.api.read_last(*self._locate(shelf, key))

    async def trim(self, shelf: Shelf, key: str, before: int) -> None:
        await self.api.purge(*self._locate(shelf, key), before)

    async def follow(self, shelf: Shelf, key: str, after: int, receive: Callable[[Item], None]) -> Feed:
        feed = JetStreamFeed(self.api, *self._locate(shelf, key), after, receive)
        self._feeds.add(feed)
        feed.add_stop_callback(self._feeds.discard)
        return feed

    async def put_object(self, name: str, data: bytes) -> None:
        await self._objects.put(name, data)

    async def get_object(self, name: str) -> bytes | None:
        return await self._objects.get(name)

    async def delete_object(self, name: str) -> None:
        await self._objects.delete(name)

    async def list_objects(self) -> list[str]:
        return await self._objects.names()

    async def notify(self, address: str, data: bytes) -> None:
        self._check_size(data)
        await self.connection.publish(self._notice_prefix + checked_key(address), data)

    async def listen(self, address: str, receive: Callable[[bytes], None]) -> Subscription:
        async def take(message: Msg) -> None:
            receive(message.data)

        listener = await self.connection.subscribe(self._notice_prefix + checked_key(address), take)
        try:
            await self.connection.confirm_subscriptions()
        except asyncio.CancelledError:
            await listener.stop()
            raise
        return listener

    async def close(self) -> None:
        await asyncio.gather(*(feed.stop() for feed in self._feeds))
        await self.connection.close()

    async def _set_up(self, replicas: int | None) -> bool:
        self.connection.denial = None
        streams = [*self._streams.values(), self._objects.stream]
        tasks = [asyncio.create_task(set_up(self.api, stream, replicas)) for stream in streams]
        try:
            return all(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()

    def _locate(self, shelf: Shelf, key: str) -> tuple[str, str]:
        stream = self._streams[shelf]
        return stream.name, stream.subject_prefix + checked_key(key)

    def _check_size(self, data: bytes) -> None:
        if len(data) > self.max_item_bytes:
            raise ValueError(f"{len(data)} bytes do not fit in one item")
