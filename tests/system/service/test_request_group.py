"""Plain NATS requests and emitted events while a node is frozen, or cannot reach the member list."""

import asyncio
import json
import signal
from contextlib import suppress

import nats
import nats.errors

from callboard.actors.runtime.cluster.membership import Membership, first_heartbeat
from callboard.actors.runtime.node.request_group import RequestGroup
from callboard.bus.address import ServerAddress
from callboard.bus.memory import MemoryBroker
from callboard.bus.nats.jetstream import connect
from callboard.bus.store.store import Store

TALLY = """
    context: {seen: []}
    main:
      state_machine:
        initial_state: open
        states: [{name: open}]
        transitions:
          - trigger:
              event_type: add
              action:
                tasks:
                  - set: [{_x: '{{ seen.append(event["data"]) }}'}]
                  - emit_event: {reply_to: '{{ event }}', data: null}
          - trigger: {event_type: note, action: {set: [{_x: '{{ seen.append(event["data"]) }}'}]}}
          - trigger: {event_type: tell, action: {emit_event: {reply_to: '{{ event }}', data: '{{ seen }}'}}}
"""


async def test_a_frozen_node_loses_its_share_and_applies_nothing_again_when_it_wakes(cli, serve, nats_server, until):
    server, flow = nats_server(), cli.workflow(TALLY)
    steady, frozen = (serve(flow, "--lease", 1, on=server) for _ in range(2))
    await (await steady.board()).start("flow", id="tally")
    user = await nats.connect(server.url)
    serve.cleanup.push_async_callback(user.close)

    async def ask(event_type, data=None, timeout=60):
        subject, headers = f"callboard.request.default.{event_type}", {"Callboard-Target": "tally"}
        response = await user.request(subject, json.dumps(data).encode(), timeout, headers=headers)
        assert not response.headers, response.headers
        return json.loads(response.data)

    async def all_are_answered():
        with suppress(nats.errors.Error):
            return await asyncio.gather(*(ask("tell", timeout=0.5) for _ in range(30)))

    async def emit(numbers):
        for number in numbers:
            headers = {"Callboard-Target": "tally"}
            await user.jetstream().publish("callboard.emit.default.note", b"%d" % number, 60, headers=headers)

    await emit(range(30, 40))
    assert await ask("tell") == list(range(30, 40))
    frozen.command.process.send_signal(signal.SIGSTOP)
    try:
        await until(all_are_answered)
        await asyncio.gather(*(ask("add", number) for number in range(30)))
        await emit(range(40, 60))
    finally:
        frozen.command.process.send_signal(signal.SIGCONT)
    steady.kill()

    seen = (await until(all_are_answered))[0]
    assert sorted(seen) == list(range(60))
    assert [number for number in seen if number >= 30] == list(range(30, 60))


class Member:
    """A node's part in the group. Its way to the member list can be shut while requests still reach it."""

    def __init__(self, name, broker):
        self.served = []
        self.is_open = asyncio.Event()
        self.is_open.set()
        self._store = Store(broker)
        self._unread = []
        self.membership = Membership(self, 0.5, lambda: first_heartbeat(name, "node", 0), lambda: None)

    async def join(self, url, cleanup):
        self.broker = await connect(ServerAddress(url))
        cleanup.push_async_callback(self.broker.close)
        cleanup.push_async_callback(self._store.close)
        await self.membership.join()
        cleanup.push_async_callback(self.membership.drop_out)
        group = RequestGroup(
            self.broker.outside, self.membership, lambda incoming, _: self.served.append(incoming.data)
        )
        cleanup.push_async_callback(group.stop)
        await group.until_joined()
        return self

    async def append(self, *arguments):
        await self.is_open.wait()
        return await self._store.append(*arguments)

    async def trim(self, *arguments):
        await self._store.trim(*arguments)

    async def follow(self, keyspace, key, after, receive):
        def pass_on(item):
            self._unread.append(item)
            while self._unread and self.is_open.is_set():
                receive(self._unread.pop(0))

        return await self._store.follow(keyspace, key, after, pass_on)

    async def send(self, data):
        """Returns once its own connection has had any copy that was meant for it."""
        await self.broker.outside.publish("callboard.request.a.b", data, {})


async def test_requests_wait_while_the_membership_is_away_and_are_served_once(nats_server, serve, until):
    url, membership = nats_server().url, MemoryBroker()
    first = await Member("first", membership).join(url, serve.cleanup)
    first.is_open.clear()
    await until(lambda: not first.membership.is_surely_there)
    await first.send(b"held")
    assert first.served == []
    first.is_open.set()
    assert await until(lambda: first.served) == [b"held"]

    second = await Member("second", membership).join(url, serve.cleanup)
    first.is_open.clear()

    async def second_serves():
        await first.send(b"copied")
        return second.membership.request_group > first.membership.request_group and b"copied" in second.served

    await until(lambda: second.membership.request_group > first.membership.request_group)
    await until(second_serves)
    first.is_open.set()

    async def first_serves():
        await first.send(b"later")
        return b"later" in first.served

    await until(first_serves)
    assert b"copied" not in first.served
