"""Users' own subjects and streams on JetStream, and ours for events and requests.

A name that is no stream's or no subject raises ValueError and is never sent: it could end the connection.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from callboard.bus.broker import NoAnswer, Subscription
from callboard.bus.nats.calls import Calls
from callboard.bus.nats.connection import Listener
from callboard.bus.nats.consumers import NS, open_consumer
from callboard.bus.nats.feed import Feeds
from callboard.bus.nats.jetstream_api import STREAM_NOT_FOUND, JetStreamApi, Reply, StreamInfo, ignoring
from callboard.bus.nats.streams import SERVED_WORDS, check_replicas, events_stream, may_be_answered, set_up
from callboard.bus.nats.wire import Message, is_header_name, size_on_the_wire
from callboard.bus.outside import Incoming, IncomingFeed, Respond, StreamFacts
from callboard.spec.program.subjects import covering_pattern, is_pattern, is_stream_name, is_subject, subject_matches
from callboard.spec.values.moments import as_microseconds

_log = logging.getLogger("callboard.bus")


def _time_us(stamp: str) -> int:
    return max(0, as_microseconds(datetime.fromisoformat(stamp)))


def _is_order(header: str) -> bool:
    """To the server. What one release stores unread, such as Nats-TTL, a later one refuses or acts on."""
    return header.startswith("Nats-") and header.lower() != "nats-msg-id"


def _check_names(stream: str, subjects: Sequence[str] = ()) -> None:
    if not is_stream_name(stream):
        raise ValueError(f"{stream[:80]!r} is not a stream's name")
    for subject in subjects:
        if not is_pattern(subject):
            raise ValueError(f"{subject[:80]!r} is not a subject")


class _Listeners(list[Listener]):
    async def stop(self) -> None:
        await asyncio.gather(*(listener.stop() for listener in self))


class JetStreamOutside:
    def __init__(self, api: JetStreamApi, feeds: Feeds) -> None:
        self._api = api
        self._connection = api.connection
        self._feeds = feeds
        self._calls = Calls(api.connection)
        self.prefix = api.connection.address.prefix
        self.events_stream = events_stream(self.prefix).name

    async def provision(self, replicas: int, duplicate_window_sec: float) -> None:
        check_replicas(replicas)
        self._connection.denial = None
        adjustable = {"duplicate_window": round(duplicate_window_sec * NS)}
        await set_up(self._api, events_stream(self.prefix), replicas, adjustable)

    async def describe(self, stream: str, subjects: Sequence[str] = ()) -> StreamFacts | None:
        _check_names(stream, subjects)
        patterns = set(subjects) if subjects and ">" not in subjects else {">"}
        info, last_matching = await asyncio.gather(self._info(stream), self._last_matching(stream, patterns))
        if info is None:
            return None
        if ">" in patterns and info.state.messages and not last_matching:
            # For `>` the server looks only at the last sequence, whose message may have been deleted.
            last_matching = await self._last_matching(stream, {"*", "*.>"})
        last_sequence = max(info.state.last_seq, last_matching)
        removes_when_read = info.config["retention"] != "limits"
        return StreamFacts(info.created, last_sequence, last_matching, removes_when_read, _time_us(info.state.last_ts))

    async def last_event_sequence(self, known: int) -> int:
        stream, subjects = self.events_stream, f"{self.prefix}.events.>"
        with ignoring(STREAM_NOT_FOUND):
            later = await self._api.read_from_leader(stream, {"seq": known + 1, "next_by_subj": subjects})
            return known if later is None else await self._last_matching(stream, {subjects})
        return 0

    async def sequence_before(self, stream: str, time_us: int) -> int:
        _check_names(stream)
        info = await self._info(stream)
        if info is None:
            return 0
        # All up to `earlier` was stored before that time, and all past `later` at it or after.
        earlier, later = max(info.state.first_seq - 1, 0), info.state.last_seq
        while earlier < later:
            middle = (earlier + later + 1) // 2
            found = await self._api.read_from_leader(stream, {"seq": middle, "next_by_subj": ">"})
            if found and _time_us(found.time) < time_us:
                earlier = found.seq
            else:
                later = middle - 1
        return earlier

    async def count_after(self, stream: str, subject: str, after: int) -> int:
        _check_names(stream, [subject])
        with ignoring(STREAM_NOT_FOUND):
            async with open_consumer(self._api, stream, subject, after, lambda _: None) as consumer:
                return consumer.pending
        return 0

    async def follow(
        self, stream: str, subjects: Sequence[str], after: int, receive: Callable[[Incoming], None]
    ) -> IncomingFeed:
        _check_names(stream, subjects)
        cover = covering_pattern(subjects)
        narrower = () if cover in subjects else tuple(set(subjects))

        def hand_over(message: Message, sequence: int, stored_at_us: int) -> bool:
            if narrower and not any(subject_matches(pattern, message.subject) for pattern in narrower):
                return False
            try:
                receive(Incoming(message.subject, message.headers or {}, message.data, stream, sequence, stored_at_us))
            except Exception:
                _log.exception("the stream %s: the receiver failed", stream)
            return True

        return self._feeds.start(stream, cover, after, hand_over)

    async def trim_events(self, before: int) -> None:
        newest = await self._api.last_sequence(self.events_stream)
        await self._api.purge(self.events_stream, f"{self.prefix}.events.>", min(before, newest))

    async def refill_events(self, after: int, events: Iterable[Incoming]) -> None:
        api, name = self._api, self.events_stream
        config = (await api.call(f"STREAM.INFO.{name}", {}, StreamInfo)).config
        await api.call(f"STREAM.DELETE.{name}", {}, Reply)
        # The shortest window there is, since the old stream took all of these, whatever their ids.
        settings = {"first_seq": after + 1 if after else 0, "duplicate_window": NS // 10}
        await set_up(api, events_stream(self.prefix), config["num_replicas"], settings, config["max_bytes"])
        for event in events:
            subject = f"{self.prefix}.{event.subject.partition('.')[2]}"
            headers = {name: text for name, text in event.headers.items() if not _is_order(name)}
            while not await api.publish(subject, event.data, headers):  # noqa: ASYNC110 - the window has to pass.
                await asyncio.sleep(0.1)

    async def serve_requests(
        self, receive: Callable[[Incoming, Respond], None], group: int = 0, on_move: Callable[[], None] = lambda: None
    ) -> Subscription:
        def take(message: Message) -> None:
            if not may_be_answered(message.reply, self.prefix):
                problem = (
                    "a request on %s is dropped: its reply subject %s is the store's or the server's; use an inbox"
                )
                _log.warning(problem, message.subject, message.reply)
                return
            incoming = Incoming(message.subject, message.headers or {}, message.data)
            try:
                receive(incoming, partial(self._respond, message.reply))
            except Exception:
                _log.exception("a request on %s: the receiver failed", message.subject)

        queue = f"{self.prefix}.{group}" if group else self.prefix
        listeners = _Listeners()
        try:
            for word in SERVED_WORDS:
                listeners.append(await self._connection.listen(f"{self.prefix}.{word}.>", take, queue))
                listeners[-1].drains = True
        except asyncio.CancelledError:
            await listeners.stop()
            raise
        listeners[0].on_move = on_move
        return listeners

    async def announce(self, subject: str, *bodies: bytes) -> None:
        subject, client = f"{self.prefix}.{subject}", self._connection.client
        limit = client.max_payload if is_subject(subject) else -1
        fitting = [body for body in bodies if len(body) <= limit]
        if len(fitting) < len(bodies):
            _log.warning("an announcement was left out: it is too large, or %r is not a subject", subject[:80])
        if fitting and client.is_connected:
            await client.publish_all(subject, fitting)

    async def publish(self, subject: str, data: bytes, headers: dict[str, str]) -> None:
        self._check_message(subject, data, headers)
        await self._calls.publish(subject, data, headers)

    async def request(self, subject: str, data: bytes, headers: dict[str, str]) -> tuple[bytes, dict[str, str]] | None:
        self._check_message(subject, data, headers)
        response = await self._calls.request(subject, data, headers)
        return (response.data, response.headers or {}) if response else None

    async def _respond(self, reply_to: str, data: bytes, headers: dict[str, str]) -> bool:
        if not is_subject(reply_to):
            return False
        # An error's text may quote anything.
        headers = {
            name: value.encode(errors="replace").decode() for name, value in headers.items() if is_header_name(name)
        }
        try:
            self._check_message(reply_to, data, headers)
        except ValueError as error:
            data, headers = b"", {"Nats-Service-Error": str(error), "Nats-Service-Error-Code": "413"}
        with suppress(NoAnswer):
            await self._connection.publish(reply_to, data, headers=headers or None)
        return True

    def _check_message(self, subject: str, data: bytes, headers: dict[str, str]) -> None:
        if not is_subject(subject):
            raise ValueError(f"{subject[:80]!r} is not a subject")
        size, limit = size_on_the_wire(data, headers), self._connection.client.max_payload
        if size > limit:
            raise ValueError(f"the message takes {size:,} bytes, over the server's max_payload of {limit:,}")

    async def _info(self, stream: str) -> StreamInfo | None:
        with ignoring(STREAM_NOT_FOUND):
            return await self._api.info_from_leader(stream)
        return None

    async def _last_matching(self, stream: str, patterns: set[str]) -> int:
        reads = (self._api.read_from_leader(stream, {"last_by_subj": pattern}) for pattern in patterns)
        with ignoring(STREAM_NOT_FOUND):
            return max(last.seq if last else 0 for last in await asyncio.gather(*reads))
        return 0
