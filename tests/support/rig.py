"""A store in memory that outlives its nodes, and a broker that a test can tamper with."""

import asyncio
import textwrap
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from unittest.mock import patch

from msgspec import structs
from support.waiting import PATIENCE_SEC

from callboard import activity
from callboard.activities.authoring.functions import declaration
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.link.session import Session
from callboard.actors.runtime.protocol import clock
from callboard.actors.runtime.protocol.clock import Clock
from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.actors.runtime.protocol.trouble import TroubleWatch
from callboard.actors.runtime.storage.journal import Journal
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.client.board import Board
from callboard.host.hosting import node_on
from callboard.sources.files import Sources
from callboard.spec.program.activities import RetryPolicy, Terms

NEVER = Pace(interval_sec=1e6, journal_bytes=10**12, runs=10**9)
EAGER = Pace(interval_sec=0.01, journal_bytes=1, idle_sec=0)


class MovableClock(Clock):
    def __init__(self):
        self.ahead_sec = 0

    def now_us(self):
        return super().now_us() + round(self.ahead_sec * 1e6)


class Link:
    """One node's way to the broker. `meddle` stands in for each append and read, and is given the real call."""

    def __init__(self, broker):
        self._broker = broker
        self.meddle = lambda name, keyspace, call: call()

    def __getattr__(self, name):
        real = getattr(self._broker, name)
        if name not in ("append", "read_last", "read_next", "trim"):
            return real
        return lambda keyspace, *arguments: self.meddle(name, keyspace, lambda: real(keyspace, *arguments))


class Running:
    def __init__(self, hosted, link, exits):
        self.node, self.link, self._exits = hosted.node, link, exits

    def partition_of(self, run_id):
        return self.node.drivers[partition_of(run_id, self.node.partitions)].partition

    def has_in_memory(self, run_id):
        return self.node.peek(run_id) is not None

    async def stop(self):
        await self._exits.aclose()

    async def crash(self):
        self.link.meddle = lambda *_: asyncio.Event().wait()
        self.node.fail(RuntimeError("crashed"))
        await self._exits.aclose()


class Rig:
    def __init__(self, folder):
        self.clock = MovableClock()
        self.broker = MemoryBroker(clock_us=self.clock.now_us)
        self.store = Store(self.broker)
        self.calls = Counter()
        self.gates = {}
        self.partitions = 2
        self.nodes = []
        self._folder = folder
        self.activities = Sources().activities

        @activity
        async def note(what):
            self.calls[what] += 1
            if what in self.gates:
                await self.gates[what].wait()
            return what

        safe = declaration(note)
        once = Terms(RetryPolicy(max_attempts=1), unsafe_to_repeat=True)
        self.activities |= {"note": safe, "charge": structs.replace(safe, name="charge", terms=lambda _: once)}

    async def connect(self):
        catalog = Catalog(self.store, {})
        self.session = Session(self.store, self.partitions, lambda: catalog.sequence, TroubleWatch(self.store))
        await self.session.listen()
        self.hand_in(False)
        self.board = Board(self.store, self.session, catalog, self.clock, None)

    def hand_in(self, whether):
        """A node that is on its own takes mail only from the stream."""
        for mail_sender in self.session.mail_senders:
            mail_sender.hands_in = whether

    async def deploy(self, name, body, header=""):
        path = self._folder / f"{name}.yaml"
        path.write_text(f"header: {{schema_version: 2.0.0, workflow_name: {name}, {header}}}\n{textwrap.dedent(body)}")
        await self.board.deploy(path)

    async def deploy_code(self, code, namespace="default"):
        """Gives its workflows, for a node. Each text has a file of its own, so that no import is cached."""
        path = self._folder / f"code_{abs(hash((code, self._folder)))}.py"
        path.write_text("from callboard import activity, workflow\n" + textwrap.dedent(code))
        sources = Sources.of([path], namespace)
        await self.board.publish(sources)
        return sources.workflows

    async def stored(self, run_id, part):
        """That part of the state of the run's partition, as a successor would find it."""
        _, fold = await Journal.read(self.store, partition_of(run_id, self.partitions))
        return getattr(fold.state, part)

    async def stores(self, run_id, part, key, is_there=True):
        return (key in await self.stored(run_id, part)) == is_there

    async def start_node(self, pace=NEVER, activities=None, meddle=None, lease_sec=None, functions=None, **more):
        self.hand_in(lease_sec is not None)
        link, exits = Link(self.broker), AsyncExitStack()
        link.meddle = meddle or link.meddle
        store = Store(link)
        exits.push_async_callback(store.close)
        settings = Settings(
            partitions=self.partitions, pace=structs.replace(pace, isolation_sec=0), lease_sec=lease_sec, **more
        )
        hosted = await exits.enter_async_context(
            node_on(store, activities or self.activities, self.clock, settings, functions=functions)
        )
        self.nodes.append(Running(hosted, link, exits))
        return self.nodes[-1]

    async def items(self, keyspace, key):
        return [item async for _, item in self.store.scan(keyspace, key)]


@asynccontextmanager
async def rig_in(folder):
    rig = Rig(folder)
    await rig.connect()
    try:
        async with asyncio.timeout(PATIENCE_SEC):
            with patch.object(clock, "_LONGEST_SLEEP_SEC", 0.05):  # So that alarms soon notice a moved clock.
                yield rig
    finally:
        for node in rig.nodes:
            await node.crash()
        rig.session.fail(RuntimeError("the test is over"))
        await rig.store.close()


async def until(condition):
    while True:
        result = condition()
        if await result if asyncio.iscoroutine(result) else result:
            return
        await asyncio.sleep(0.002)


COUNTER = """
    context: {seen: []}
    output: '{{ seen }}'
    main:
      state_machine:
        initial_state: open
        states: [{name: open}, {name: shut, is_terminal: true}]
        transitions:
          - trigger: {event_type: add, action: {set: [{_x: '{{ seen.append(event["data"]) }}'}]}}
          - trigger: {event_type: tell, action: {emit_event: {reply_to: '{{ event }}', data: '{{ seen }}'}}}
          - {to_state: shut, trigger: {event_type: shut}}
"""
