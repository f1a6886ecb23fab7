"""The in-memory broker behind a network that is slow, loses things, and has the traps of a real server."""

import asyncio
import contextvars
from collections import Counter

from system.simulator.streams import SimulatedOutside, Streams

from callboard.bus.broker import Conflict, Item, Keyspace, NoAnswer
from callboard.bus.memory import MemoryBroker

_TIMEOUT_SEC = 5
_FILING = (Keyspace.RUNS, Keyspace.LOG, Keyspace.LEDGER, Keyspace.META)
_RELAYED = (
    "provision_partitions",
    *("append", "read_next", "read_last", "read_page", "last_sequence", "count", "keys_below"),
    *("trim", "trim_all", "clear"),
    *("put_object", "get_object", "delete_object", "list_objects"),
)


def _at_once(call):
    """The broker only ever waits for a turn of the loop."""
    try:
        while True:
            call.send(None)
    except StopIteration as stop:
        return stop.value


class Server:
    def __init__(self, dice, clock_us, max_item_bytes, faults: Counter):
        self.broker = MemoryBroker(max_item_bytes, clock_us)
        self.streams = Streams(clock_us)
        self.dice = dice
        self.trim_delay_sec = dice.choice((0, 20))
        self.faults = faults
        self.context = contextvars.Context()
        self.mishap_rate = 0.0
        self.is_down = self.is_full = self.has_late_snapshots = False
        self._purged = {}

    def befalls(self, fault, weight=1.0):
        if happens := self.mishap_rate and self.dice.random() < self.mishap_rate * weight:
            self.faults[fault] += 1
        return happens

    def holds_back(self, keyspace):
        if happens := self.has_late_snapshots and keyspace in _FILING and self.dice.random() < 0.3:
            self.faults["late snapshot"] += 1
        return happens

    def serve(self, name, *arguments):
        if self.is_down or (self.is_full and name in ("append", "put_object", "publish")):
            raise NoAnswer("the server is down or full")
        if (
            name == "read_next"
            and arguments[0] is Keyspace.JOURNAL
            and self.befalls("stale read of a journal's end", 3)
        ):
            keyspace, key, after = arguments
            if self.broker._keyspaces[keyspace].items.get(key, [Item(0, b"")])[0].sequence <= after:
                return None  # A new leader answers before it has applied its log.
        if name == "trim" and arguments[0] in (Keyspace.MAIL, Keyspace.JOURNAL):
            keyspace, key, before = arguments
            items = self.broker._keyspaces[keyspace].items.get(key, ())
            self._purged[keyspace, key] = [item for item in items if item.sequence < before]
        return _at_once(getattr(self.broker if name in _RELAYED else self.streams, name)(*arguments))

    def restart(self):
        """Purged messages can come back when the server rebuilds its index."""
        for (keyspace, key), items in self._purged.items():
            if items:
                self.broker._keyspaces[keyspace].items.setdefault(key, [])[:0] = items
        self._purged.clear()
        self.is_down = False


class Link:
    """One process's connection: a `Broker`."""

    def __init__(self, server, process):
        self.max_item_bytes = server.broker.max_item_bytes
        self.trim_delay_sec = server.trim_delay_sec
        self.is_cut = False
        self._server = server
        self._process = process
        self._loop = asyncio.get_running_loop()
        self._latency_sec = server.dice.choice((0.0002, 0.002, 0.02))
        self.outside = SimulatedOutside(server, self._call, self._in_order)
        for name in _RELAYED:
            setattr(self, name, lambda *arguments, name=name: self._call(name, *arguments))

    async def follow(self, keyspace, key, after, receive):
        return self._on_server(self._server.broker.follow(keyspace, key, after, self._in_order(receive)))

    async def listen(self, address, receive):
        def unless_lost(data):
            if not self._is_away and not self._server.befalls("lost notice", 3):
                self._loop.call_later(self._delay(), receive, data, context=self._process.context)

        return self._on_server(self._server.broker.listen(address, unless_lost))

    async def notify(self, address, data):
        if not self._is_away:
            self._on_server(self._server.broker.notify(address, data))

    async def close(self):
        self.is_cut = True

    @property
    def _is_away(self):
        return self.is_cut or self._server.is_down

    def _on_server(self, call):
        return self._server.context.run(_at_once, call)

    def _delay(self):
        return self._latency_sec * (0.5 + self._server.dice.random())

    def _in_order(self, receive):
        waiting = []

        def hand_over():
            if self._is_away:
                self._loop.call_later(0.5, hand_over)
                return
            while waiting:
                receive(waiting.pop(0))

        def arrive(item):
            waiting.append(item)
            if len(waiting) == 1:
                delay_sec = 2 if self._server.befalls("stalled feed") else self._delay()
                self._loop.call_later(delay_sec, hand_over, context=self._process.context)

        return arrive

    def _call(self, name, *arguments):
        loop, server, answer = self._loop, self._server, self._loop.create_future()

        def give(value, error):
            if not answer.done():
                answer.set_exception(error) if error else answer.set_result(value)

        def arrive(is_answered):
            try:
                outcome = server.serve(name, *arguments), None
            except (Conflict, NoAnswer) as error:
                outcome = None, error
            if is_answered:
                loop.call_later(self._delay(), give, *outcome)

        delay_sec, is_answered = self._delay(), False
        if self.is_cut or server.befalls("lost request"):
            delay_sec = None
        elif name in ("append", "publish") and server.befalls("write that timed out and landed later"):
            delay_sec = server.dice.uniform(0.1, 2 * _TIMEOUT_SEC)
        elif name in ("append", "trim") and server.holds_back(arguments[0]):
            delay_sec = server.dice.uniform(1, 3 * _TIMEOUT_SEC)
        elif not server.befalls("lost acknowledgement"):
            is_answered = True
        if delay_sec is not None:
            loop.call_later(delay_sec, arrive, is_answered, context=server.context)
        if not is_answered:
            patience_sec = server.dice.choice((0.01, 0.1, 0.1, _TIMEOUT_SEC))
            loop.call_later(patience_sec, give, None, NoAnswer("no answer"), context=server.context)
        return answer
