"""Finds out whether another server of a cluster would serve a connection better than its own does.

A server that is cut off keeps its clients and answers their pings, and for up to 20 s goes on answering for whatever it
led. So its own word is no use. Instead a probe connects to each known server, and the probes and the connection call to
one another on a core subject. Whoever is in touch with the most probes, in both directions, is best placed. A
connection to a frozen server, or one whose link has lost a direction, is in touch with none.

Time is counted in rounds, so that a blocked event loop makes nobody look unreachable.
"""

import asyncio
import os
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec
import nats.errors

from callboard.bus.broker import NoAnswer
from callboard.bus.nats.connecting import hang_up, known_urls, open_client
from callboard.bus.nats.wire import Message, SturdyClient
from callboard.spec.errors import CallboardError

if TYPE_CHECKING:
    from callboard.bus.nats.connection import Connection

ROUND_SEC = 0.1
_ROUNDS = 40
_SILENT_ROUNDS = 10
_OURSELVES = 0


class ServerProbe:
    def __init__(self, connection: "Connection") -> None:
        self._connection = connection
        self._urls = dict(enumerate(known_urls(connection.client), start=1))
        self._subject = f"{connection.address.prefix}.notice.scouts-{os.urandom(8).hex()}"
        self._probes: dict[int, SturdyClient] = {}
        self._arrived_in: dict[int, int] = {}
        self._heard_in: dict[tuple[int, int], int] = {}
        """The round in which each hearer last heard each caller."""
        self._round = 0

    async def better_url(self) -> str | None:
        """None if a few seconds of watching show no better server."""
        connection = self._connection
        listener = await connection.subscribe(self._subject, partial(self._hear, _OURSELVES))
        tasks = [asyncio.create_task(self._probe(number)) for number in self._urls]
        tasks.append(asyncio.create_task(self._keep_calling_ourselves()))
        try:
            replies, answered_in = connection.replies_taken, 0
            while self._round < _ROUNDS:
                await asyncio.sleep(ROUND_SEC)
                self._round += 1
                if connection.replies_taken != replies:
                    replies, answered_in = connection.replies_taken, self._round
                # On a link that is only slow, the calls wait behind the requests, whose replies keep coming.
                is_slow = self._is_recent(answered_in) and not self._reach(_OURSELVES)
                if not is_slow and (best := self._best()) is not None:
                    return self._urls[best]
            return await self._url_with_jetstream()
        finally:
            for task in tasks:
                task.cancel()
            connection.in_background(listener.stop())
            for probe in self._probes.values():
                connection.in_background(hang_up(probe))

    async def _probe(self, number: int) -> None:
        with suppress(CallboardError, nats.errors.Error, OSError):
            probe = await open_client(
                self._connection.address, lambda _: None, lambda: None, [self._urls[number]], reconnects=False
            )
            self._probes[number] = probe
            await probe.receive(self._subject, "", partial(self._hear, number))
            self._arrived_in[number] = self._round
            while True:
                await probe.publish(self._subject, b"%d" % number)
                await asyncio.sleep(ROUND_SEC)

    async def _keep_calling_ourselves(self) -> None:
        while True:
            with suppress(NoAnswer):
                await self._connection.publish(self._subject, b"%d" % _OURSELVES)
            await asyncio.sleep(ROUND_SEC)

    def _hear(self, hearer: int, message: Message) -> None:
        if message.data.isdigit():
            self._heard_in[hearer, int(message.data)] = self._round

    def _is_recent(self, round_number: int | None) -> bool:
        return round_number is not None and self._round - round_number < _SILENT_ROUNDS

    def _reach(self, member: int) -> set[int]:
        """Of the probes that have had time to be heard."""
        return {
            probe
            for probe, arrived_in in self._arrived_in.items()
            if not self._is_recent(arrived_in)
            if self._is_recent(self._heard_in.get((member, probe)))
            if self._is_recent(self._heard_in.get((probe, member)))
        }

    def _best(self) -> int | None:
        # The first of equals wins, so the connection stays unless it would gain.
        best = max([_OURSELVES, *self._arrived_in], key=lambda member: len(self._reach(member)))
        return None if best == _OURSELVES else best

    async def _url_with_jetstream(self) -> str | None:
        """Where only some servers are known, both sides of a split can look the same size."""
        others = [n for n in self._arrived_in.keys() - self._reach(_OURSELVES) if self._reach(n)]
        if not others:
            return None
        clients = [self._connection.client, *(self._probes[number] for number in others)]
        ours, *theirs = await asyncio.gather(*map(self._has_jetstream, clients))
        return None if ours or not any(theirs) else self._urls[others[theirs.index(True)]]

    async def _has_jetstream(self, client: SturdyClient) -> bool:
        subject = f"{self._connection.address.api_prefix}.INFO"
        try:
            reply = await client.request(subject, timeout=_SILENT_ROUNDS * ROUND_SEC)
            return "error" not in msgspec.json.decode(reply.data, type=dict)
        except (nats.errors.Error, OSError, msgspec.DecodeError):
            return False
