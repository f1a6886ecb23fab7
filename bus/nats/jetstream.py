"""The broker on NATS JetStream.

A keyspace is a stream or a key-value bucket, and a key is one of its subjects. With the prefix `callboard`:

    callboard_mail_<key>, _journal_<key>                 a stream for each partition, on callboard.mail.<key> and so on
    callboard_log, _ledger, _records                     streams on callboard.log.<key> and so on
    callboard_roll                                       another, which holds nothing of lasting worth
    callboard_runs, _meta, _state                        key-value buckets
    callboard_objects                                    an object store
    callboard.notice.<address>                           core NATS subjects, which store nothing
"""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import count

from callboard.bus.address import SMALLEST_MAX_PAYLOAD, ServerAddress
from callboard.bus.broker import FEW_ITEMS, Feed, Item, Keyspace, NoAnswer, Subscription, checked_key
from callboard.bus.nats.connection import Connection
from callboard.bus.nats.consumers import pull_page
from callboard.bus.nats.feed import Feeds
from callboard.bus.nats.jetstream_api import (
    STREAM_NOT_FOUND,
    JetStreamApi,
    Reply,
    Stored,
    StreamInfo,
    ignoring,
)
from callboard.bus.nats.jetstream_outside import JetStreamOutside
from callboard.bus.nats.jetstream_space import JetStreamSpace
from callboard.bus.nats.objects import Objects
from callboard.bus.nats.quotas import checkpoint_bytes
from callboard.bus.nats.reserving import reserve
from callboard.bus.nats.streams import (
    Stream,
    check_replicas,
    common_streams,
    keyspace_stream,
    partition_stream,
    partition_streams,
    patiently,
    set_up,
)
from callboard.bus.nats.trim_delay import DELAY_SEC, has_only_safe_replicas, trim_delay_sec
from callboard.bus.nats.wire import Message
from callboard.spec.errors import Refused

_LARGEST_MESSAGE = 1024 * 1024
_ROOM_FOR_HEADERS = 4096
_CONCURRENT_PAGES = 8
_TOO_MANY_CONSUMERS = 10026
_FILING_KEYSPACES = (Keyspace.RUNS, Keyspace.LOG, Keyspace.STATE, Keyspace.RECORDS)


async def connect(address: ServerAddress) -> "JetStreamBroker":
    """Raises `Unavailable` or `Refused` at once if that fails. Afterwards the connection mends itself until closed."""
    connection = await Connection.open(address)
    if (max_payload := connection.client.max_payload) < SMALLEST_MAX_PAYLOAD:
        await connection.close()
        raise Refused(
            f"the server at {address.redacted_url} has a max_payload of {max_payload} bytes; "
            f"raise it to {SMALLEST_MAX_PAYLOAD} or more"
        )
    return JetStreamBroker(connection)


class JetStreamBroker:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.api = self._filing_api = JetStreamApi(connection)
        # A leader's answer to a read holds the item in base64, and has to fit in a message as well.
        self.max_item_bytes = min(connection.client.max_payload, _LARGEST_MESSAGE) * 3 // 4 - _ROOM_FOR_HEADERS
        address = connection.address
        self._streams = {keyspace: keyspace_stream(address.prefix, keyspace) for keyspace in Keyspace}
        # A bucket's own subjects do not cross from one domain to another.
        self._write_prefixes = {
            keyspace: (f"{self.api.prefix}." if address.js_domain and keyspace.keeps_last_only else "")
            + stream.subject_prefix
            for keyspace, stream in self._streams.items()
        }
        self._prefix = address.prefix
        self._notice_prefix = f"{address.prefix}.notice."
        self._objects = Objects(self.api, self.max_item_bytes)
        self._feeds = Feeds(self.api)
        self._page_slots = asyncio.Semaphore(_CONCURRENT_PAGES)
        self.space = JetStreamSpace(self.api, self.max_item_bytes)
        self.outside = JetStreamOutside(self.api, self._feeds)

    @property
    def trim_delay_sec(self) -> float:
        return trim_delay_sec(self.api, self._streams[Keyspace.META].name)

    async def reserve(self, partitions_if_new: int, replicas: int) -> None:
        """Before `provision`. Raises `Refused`, having made nothing, if the account is too small for the store."""
        check_replicas(replicas)
        is_begun = await self.has_keyspace(Keyspace.META)
        journals = await patiently(self.api, "set up the store", partial(self._describe, Keyspace.JOURNAL))
        # Until a node has written to it, another one may be half way through making it.
        written = await patiently(self.api, "set up the store", partial(self.count, Keyspace.META)) if is_begun else 0
        await reserve(self.api, (written and len(journals)) or partitions_if_new, replicas)

    async def safe_retention_sec(self, wanted_sec: float) -> float:
        """Retention trims what takes conditional appends, so it has to wait as long as `store/late_trims.py` does."""
        if wanted_sec >= DELAY_SEC or self._streams[Keyspace.META].name in self.api.unreplicated_streams:
            return wanted_sec
        try:
            return wanted_sec if await has_only_safe_replicas(self.connection) else DELAY_SEC
        except NoAnswer:
            return DELAY_SEC
        finally:
            self.connection.denial = None  # The user need not be allowed to ask.

    async def most_checkpoint_bytes(self) -> int | None:
        """How much may be written to a journal before a checkpoint is due. None if no journal has a limit."""
        journals = await patiently(self.api, "read the journals' limits", partial(self._describe, Keyspace.JOURNAL))
        limited = [info.config for info in journals if info.config["max_bytes"] > 0]
        return min((checkpoint_bytes(config["max_bytes"], config["num_replicas"]) for config in limited), default=None)

    async def provision(self, replicas: int = 1) -> None:
        """Make whatever is missing of the store, and raise it to that many replicas. Any number of nodes may."""
        check_replicas(replicas)
        await self._set_up(common_streams(self._prefix), replicas)

    async def provision_partitions(self, count: int) -> None:
        """With as many replicas as the rest of the store has."""
        meta = await self.api.call(f"STREAM.INFO.{self._streams[Keyspace.META].name}", {}, StreamInfo)
        if (replicas := meta.config["num_replicas"]) > 1:
            # A restore with fewer partitions leaves streams behind, and `doctor` would ask for their replicas for ever.
            count = max(count, len(await self._describe(Keyspace.MAIL)))
        await reserve(self.api, count, replicas)
        streams = [stream for partition in range(count) for stream in partition_streams(self._prefix, partition)]
        await self._set_up(streams, replicas)

    async def open_filing_connection(self) -> None:
        """For a node. A server stores one connection's writes one after another, each with its fsync, so on a single
        connection every commit would wait behind a checkpoint's hundreds of writes."""
        self._filing_api = JetStreamApi(await Connection.open(self.connection.address, beside=self.connection))
        self._filing_api.unreplicated_streams = self.api.unreplicated_streams

    async def is_provisioned(self) -> bool:
        """For a client that should make nothing. Without a store, every other call goes unanswered."""
        return await self._set_up(common_streams(self._prefix), None)

    async def has_keyspace(self, keyspace: Keyspace) -> bool:
        return await self._set_up([self._streams[keyspace]], None)

    async def append(self, keyspace: Keyspace, key: str, data: bytes, after: int | None) -> int:
        self._check_size(data)
        return await self._api_for(keyspace).write(self._write_prefixes[keyspace] + checked_key(key), data, after)

    async def read_next(self, keyspace: Keyspace, key: str, after: int) -> Item | None:
        return await self._api_for(keyspace).read_next(*self._locate(keyspace, key), after)

    async def read_last(self, keyspace: Keyspace, key: str) -> Item | None:
        return await self._api_for(keyspace).read_last(*self._locate(keyspace, key))

    async def last_sequence(self, keyspace: Keyspace) -> int:
        return max((info.state.last_seq for info in await self._describe(keyspace)), default=0)

    async def count(self, keyspace: Keyspace) -> int:
        return sum(info.state.messages for info in await self._describe(keyspace))

    async def clear(self, keyspace: Keyspace) -> None:
        for info in await self._describe(keyspace):
            await self.api.call(f"STREAM.PURGE.{info.config['name']}", {}, Reply)

    async def read_page(
        self, keyspace: Keyspace, key: str, below: bool, after: int, end: int, most: int
    ) -> list[tuple[str, Item]]:
        stream, subject = self._streams[keyspace].name, self._streams[keyspace].subject_prefix[:-1]
        if key or not below:
            stream, subject = self._locate(keyspace, key)
        if below and keyspace.is_split:
            return []
        pattern = f"{subject}.>" if below else subject
        page: list[Stored] = []
        if most > FEW_ITEMS:
            with ignoring(_TOO_MANY_CONSUMERS):  # Nodes may hold all the consumers that the account allows.
                async with self._page_slots:
                    page = await pull_page(self.api, stream, pattern, after, end, most)
        page = page or await self._read_singly(stream, pattern, after, end, min(most, FEW_ITEMS))
        key_start = len(self._streams[keyspace].subject_prefix)
        return [(found.subject[key_start:], Item(found.seq, found.data)) for found in page]

    async def keys_below(self, keyspace: Keyspace, prefix: str) -> list[str]:
        stream, subject = self._locate(keyspace, prefix)
        key_start = len(self._streams[keyspace].subject_prefix)
        return [found[key_start:] for found in await self.api.subjects(stream, f"{subject}.>")]

    async def trim(self, keyspace: Keyspace, key: str, before: int) -> None:
        await self._api_for(keyspace).purge(*self._locate(keyspace, key), before)

    async def trim_all(self, keyspace: Keyspace, before: int) -> None:
        stream = self._streams[keyspace]
        await self._api_for(keyspace).purge(stream.name, f"{stream.subject_prefix}>", before)

    async def follow(self, keyspace: Keyspace, key: str, after: int, receive: Callable[[Item], None]) -> Feed:
        def hand_over(message: Message, sequence: int, stored_at_us: int) -> bool:
            receive(Item(sequence, message.data, stored_at_us))
            return True

        return self._feeds.start(*self._locate(keyspace, key), after, hand_over)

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
        subject = self._notice_prefix + checked_key(address)
        if not self.connection.client.publish_now(subject, data):
            await self.connection.publish(subject, data)

    async def listen(self, address: str, receive: Callable[[bytes], None]) -> Subscription:
        return await self.connection.listen(
            self._notice_prefix + checked_key(address), lambda message: receive(message.data)
        )

    async def close(self) -> None:
        await self._feeds.stop()
        await asyncio.gather(*(connection.close() for connection in {self.connection, self._filing_api.connection}))

    async def _describe(self, keyspace: Keyspace) -> list[StreamInfo]:
        """Each of its streams."""
        if not keyspace.is_split:
            return [await self.api.info_from_leader(self._streams[keyspace].name)]
        found = []
        with ignoring(STREAM_NOT_FOUND):
            for partition in count():
                name = partition_stream(self._prefix, keyspace, partition).name
                found.append(await self.api.info_from_leader(name))
        return found

    async def _set_up(self, streams: list[Stream], replicas: int | None) -> bool:
        self.connection.denial = None
        tasks = [asyncio.create_task(set_up(self.api, stream, replicas)) for stream in streams]
        try:
            return all(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()

    async def _read_singly(self, stream: str, pattern: str, after: int, end: int, most: int) -> list[Stored]:
        page: list[Stored] = []
        while after < end and len(page) < most:
            found = await self.api.read(stream, {"seq": after + 1, "next_by_subj": pattern})
            if found is None or found.seq > end:
                break
            page.append(found)
            after = found.seq
        return page

    def _api_for(self, keyspace: Keyspace) -> JetStreamApi:
        return self._filing_api if keyspace in _FILING_KEYSPACES else self.api

    def _locate(self, keyspace: Keyspace, key: str) -> tuple[str, str]:
        stream = partition_stream(self._prefix, keyspace, key) if keyspace.is_split else self._streams[keyspace]
        return stream.name, stream.subject_prefix + checked_key(key)

    def _check_size(self, data: bytes) -> None:
        if len(data) > self.max_item_bytes:
            raise ValueError(f"{len(data)} bytes do not fit in one item")
