"""Events on `callboard.emit.>`, which a node acknowledges in JetStream's place."""

import asyncio
from contextlib import asynccontextmanager

import nats
import pytest
from nats.js.errors import APIError
from support.outsider import ECHO, ONE_PER_KEY, RECORDER, Outsider, dead_letters, outputs, triggered

import callboard
from callboard.actors.runtime.catalog.catalog import Catalog
from callboard.actors.runtime.node import event_intake
from callboard.actors.runtime.protocol.mail import ROUTER
from callboard.bus.broker import Keyspace
from callboard.bus.store.store import Store

CLOUD_EVENT = {"specversion": "1.0", "id": "1", "source": "shop", "type": "add"}


@pytest.fixture
def node_with(cli, nats_server):
    """Gives a board whose node is in this process, and a plain client that outlives it."""

    @asynccontextmanager
    async def node_with(*workflows, prefix="callboard"):
        url = nats_server().url
        client = await nats.connect(url)
        try:
            paths = [cli.folder / workflow for workflow in workflows]
            yield callboard.serve(*paths, nats=url, prefix=prefix), Outsider(client, prefix)
        finally:
            await client.close()

    return node_with


@pytest.fixture
def mail_gate(monkeypatch):
    """While it is clear, no write to the router's mail begins. `held` counts those that have waited."""
    gate, append = asyncio.Event(), Store.append
    gate.set()
    gate.held = 0

    async def gated(self, keyspace, key, *arguments, **options):
        if (keyspace, key) == (Keyspace.MAIL, str(ROUTER)) and not gate.is_set():
            gate.held += 1
            await gate.wait()
        return await append(self, keyspace, key, *arguments, **options)

    monkeypatch.setattr(Store, "append", gated)
    return gate


async def test_an_emitted_event_is_read_as_a_published_one_is(any_server, cli, node_with, until):
    flows = triggered(cli, "log", RECORDER, ONE_PER_KEY), triggered(cli, "echo", ECHO, "{topic: jobs}")
    async with node_with(*flows, prefix="shop") as (node, script), node as board:
        ack = await script.emit("log.add", {"key": "a", "n": 1}, message_id="once")
        assert (ack.stream, ack.seq) == ("shop_emit", 1)
        await script.emit("log.add", {"key": "a", "n": 1}, message_id="once")
        await script.emit("log.add", {"n": 2}, target="log:a")
        await script.emit("log", CLOUD_EVENT | {"data": {"key": "a", "n": 3}})
        await script.emit("log", {"key": "a", "n": 4}, ce_specversion="1.0", ce_id="2", ce_source="s", ce_type="add")
        await script.client.publish("shop.emit.log.add", b'{"key": "a", "n": 5}')
        await script.emit("log.add", {"key": "a", "n": 6, "padding": "x" * (script.client.max_payload - 100)})
        assert await script.ask("log.read", {"key": "a"}) == [1, 2, 3, 4, 5, 6]

        for _ in range(2):
            await script.emit("jobs.due", {"n": 7}, message_id="job")
        await script.emit("log.add", b"{not json")
        await script.emit("nowhere.add", 1, Shop="north")
        await script.emit("log.add", 2, target="nobody")
        untaken, lost, unreadable = sorted(await until(lambda: dead_letters(board, 3)), key=lambda each: each.reason)
        assert (unreadable.event["data"], unreadable.reason[:10]) == ("{not json", "unreadable")
        assert (lost.run, lost.event["data"]) == ("nobody", 2)
        origin = {"subject": "shop.emit.nowhere.add", "headers": {"Shop": "north"}, "stream": None, "sequence": None}
        assert untaken.event["metadata"] == {"nats": origin}

        await board.dead_letters.resend([unreadable.id], data={"key": "a", "n": 8})
        assert (await script.ask("log.read", {"key": "a"}))[-1] == 8
        assert await until(lambda: outputs(board, "echo", 1)) == [7]


async def test_events_are_answered_only_after_a_write_that_they_share(cli, node_with, mail_gate, until):
    async with node_with(triggered(cli, "log", RECORDER, ONE_PER_KEY)) as (node, script), node as board:
        mail_gate.clear()
        acks = [asyncio.create_task(script.emit("log.add", {"key": "a", "n": n})) for n in range(300)]
        await until(lambda: mail_gate.held)
        before = await board.store.read_last(Keyspace.MAIL, str(ROUTER))
        assert not any(ack.done() for ack in acks)

        mail_gate.set()

        assert [ack.seq for ack in await asyncio.gather(*acks)] == list(range(1, 301))
        after = await board.store.read_last(Keyspace.MAIL, str(ROUTER))
        assert after.sequence - (before.sequence if before else 0) < 30
        assert await script.ask("log.read", {"key": "a"}) == list(range(300))


async def test_a_node_that_cannot_store_events_says_why(cli, node_with, mail_gate, monkeypatch, until, caplog):
    monkeypatch.setattr(event_intake, "_WAITING_EVENTS", 1)
    monkeypatch.setattr(event_intake, "_DRAIN_SEC", 0.1)
    async with node_with(triggered(cli, "log", RECORDER, ONE_PER_KEY)) as (node, script):
        async with node:
            mail_gate.clear()
            waiting = asyncio.create_task(script.emit("log.add"))
            await until(lambda: mail_gate.held)
            await script.client.publish("callboard.emit.log.add")
            with pytest.raises(APIError, match="waiting to be stored") as refusal:
                await script.emit("log.add")
            assert refusal.value.code == 429
            assert "asked for no acknowledgement was refused" in caplog.text

        with pytest.raises(APIError, match="the node is stopping; the event may have been stored"):
            await waiting
        with pytest.raises(nats.js.errors.NoStreamResponseError):
            await script.emit("log.add")


async def test_an_event_meets_a_trigger_of_which_the_node_has_not_yet_heard(cli, node_with, monkeypatch):
    monkeypatch.setattr(Catalog, "_arrived", lambda *_: None)
    async with node_with(triggered(cli, "echo", ECHO)) as (node, script), node:
        url = script.client.connected_url.geturl()
        async with callboard.connect(url) as deployer:
            await deployer.deploy(cli.folder / triggered(cli, "log", RECORDER, ONE_PER_KEY))

        await script.emit("log.add", {"key": "a", "n": 1})

        assert await script.ask("log.read", {"key": "a"}) == [1]
