"""The JetStream broker against servers that restart, lose messages, fill up or are set up wrongly."""

import asyncio
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from support.counterparts import certificate

from callboard.bus.address import ServerAddress, redact
from callboard.bus.broker import Item, Keyspace, NoAnswer
from callboard.bus.nats import connection, feed
from callboard.bus.nats.jetstream import connect
from callboard.bus.nats.local_server import local_server
from callboard.bus.store.store import Store
from callboard.spec.errors import Refused, Unavailable


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(connection, "TICK_SEC", 0.2)
    monkeypatch.setattr(feed, "HEARTBEAT_SEC", 0.1)


def test_the_address_and_the_local_server_do_not_import_the_client():
    code = "import sys, callboard.bus.nats.local_server, callboard.bus.store.store; print('nats' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("nats://host:1", "nats://host:1"),
        ("secret@host", "***@host"),
        ("tls://me:p@ss,w/rd@host:1", "tls://***@host:1"),
        ("nats://a,nats://secret@b, nats://secret@c", "nats://a,nats://***@b, nats://***@c"),
    ],
)
def test_credentials_are_hidden_when_a_url_is_shown(url, shown):
    assert redact(url) == shown
    assert shown in repr(ServerAddress(url))


@pytest.mark.parametrize("prefix", ["", "a.b", "*", "a b"])
def test_a_prefix_must_be_one_word(prefix):
    with pytest.raises(Refused, match="prefix"):
        ServerAddress("nats://127.0.0.1:1", prefix=prefix)


async def test_a_wrong_token_is_refused_without_being_shown(server):
    with pytest.raises(Refused, match="did not accept the credentials") as caught:
        await connect(ServerAddress(f"nats://hunter2@127.0.0.1:{server.port}"))
    assert "hunter2" not in str(caught.value)


async def test_no_server_is_unavailable_unless_another_url_answers(server, open_broker):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"nats://hunter2@127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(Unavailable, match=r"no NATS server answered at nats://\*\*\*@127"):
            await connect(ServerAddress(url))
        assert await (await open_broker(f"{url},{server.url}")).is_provisioned()


@pytest.mark.parametrize("url", ["", "http://", "nats://127.0.0.1:port"])
async def test_a_malformed_url_is_refused(url):
    with pytest.raises(Refused, match="cannot connect"):
        await connect(ServerAddress(url))


@pytest.mark.parametrize("setting", ["creds", "tls_ca", "tls_cert"])
@pytest.mark.parametrize("name", ["missing", "junk"])
async def test_an_unusable_credentials_or_certificate_file_is_named(server, tmp_path, setting, name):
    (tmp_path / "junk").write_text("junk")
    with pytest.raises(Refused, match=re.escape(str(tmp_path / name))):
        await connect(ServerAddress(server.url, **{setting: tmp_path / name}))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_tls_is_used_when_asked_for_and_never_dropped(server, server_with, open_broker, tmp_path):
    cert, key = certificate(tmp_path)
    url = server_with(f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true }}')

    assert await (await open_broker(url, tls_ca=cert, tls_cert=cert, tls_key=key)).is_provisioned()
    with pytest.raises(Refused, match="--tls-ca"):
        await connect(ServerAddress(url))
    with pytest.raises((Refused, Unavailable)):
        await connect(ServerAddress(url, tls_ca=cert))
    with pytest.raises(Refused, match="does not offer it"):
        await connect(ServerAddress(server.url, tls_ca=cert))


async def test_an_old_server_is_refused_with_the_way_to_upgrade(link):
    link.tamper = lambda frame: re.sub(rb'"version":"[^"]*"', b'"version":"2.10.22"', frame)
    with pytest.raises(Refused, match=r"2\.10\.22.*2\.10\.23 or later.*install"):
        await connect(ServerAddress(link.url))


async def test_a_server_without_jetstream_is_refused(server_with, open_broker):
    with pytest.raises(Refused, match=r"(?i)jetstream"):
        await open_broker(server_with("", jetstream=None))


async def test_missing_permissions_are_named(server_with, open_broker, short_timeouts):
    host = server_with('authorization { users: [{user: u, password: p, permissions: {publish: "other"}}] }')
    with pytest.raises(Refused, match=r"permissions violation for publish to .\$js\.api"):
        await open_broker(f"nats://u:p@{host}")


async def test_a_store_works_through_a_domain_and_with_small_messages(server_with, open_broker, until):
    url = server_with("max_payload: 16384", jetstream="domain: hub")
    store, received = Store(await open_broker(url, js_domain="hub")), []
    await store.follow(Keyspace.RUNS, "a", 0, received.append)
    await store.append(Keyspace.RUNS, "a", bytes(50_000), after=0)
    await until(lambda: received)
    assert received[0].data == bytes(50_000)


async def test_nodes_can_provision_at_once_and_prefixes_keep_stores_apart(server, open_broker):
    client = await open_broker(server.url, provision=False)
    assert not await client.is_provisioned()
    with pytest.raises(NoAnswer, match="stream not found"):
        await client.read_last(Keyspace.RUNS, "a")

    *_, other = await asyncio.gather(*(open_broker(server.url, prefix=p) for p in ["callboard"] * 3 + ["other"]))
    await client.append(Keyspace.RUNS, "a", b"x", 0)
    await client.provision()
    assert await client.read_last(Keyspace.RUNS, "a") == Item(1, b"x")
    assert await other.read_last(Keyspace.RUNS, "a") is None


async def test_replicas_are_refused_on_a_lone_server(server, open_broker):
    with pytest.raises(Refused, match="replicas"):
        await (await open_broker(server.url, provision=False)).provision(replicas=3)


async def test_other_clients_see_real_buckets_and_can_use_the_public_subjects(server, open_broker):
    broker = await open_broker(server.url)
    await broker.append(Keyspace.RUNS, "a", b"snapshot", 0)
    await broker.put_object("big", bytes(2_000_000))
    jetstream = broker.connection.client.jetstream()
    assert (await (await jetstream.key_value("callboard_runs")).get("a")).value == b"snapshot"
    assert (await (await jetstream.object_store("callboard_objects")).get("big")).data == bytes(2_000_000)
    await jetstream.add_stream(name="free", subjects=[f"callboard.{word}.>" for word in ("events", "request", "runs")])

    await broker.delete_object("big")
    assert (await jetstream.stream_info("OBJ_callboard_objects")).state.messages == 0


@pytest.mark.parametrize(
    "change", [{"max_age": 3600}, {"max_msgs": 9, "discard": "old"}, {"max_msgs_per_subject": 9}, {"subjects": ["x"]}]
)
async def test_a_stream_that_would_drop_messages_is_refused(server, open_broker, change):
    broker = await open_broker(server.url)
    jetstream = broker.connection.client.jetstream()
    await jetstream.update_stream((await jetstream.stream_info("callboard_log")).config, **change)
    with pytest.raises(Refused, match="the stream callboard_log"):
        await broker.provision()


async def test_a_full_store_gives_no_answer_with_the_cause_and_drops_nothing(server, open_broker):
    broker = await open_broker(server.url)
    jetstream = broker.connection.client.jetstream()
    await jetstream.update_stream((await jetstream.stream_info("callboard_ledger")).config, max_bytes=1500)
    await broker.append(Keyspace.LEDGER, "a", bytes(1000), None)
    with pytest.raises(NoAnswer, match="maximum bytes exceeded"):
        await broker.append(Keyspace.LEDGER, "a", bytes(1000), None)
    assert await broker.read_next(Keyspace.LEDGER, "a", 0) == Item(1, bytes(1000))


async def test_reads_go_to_the_leader_once_direct_get_is_turned_off(server, open_broker):
    broker = await open_broker(server.url)
    jetstream = broker.connection.client.jetstream()
    await jetstream.update_stream((await jetstream.stream_info("KV_callboard_runs")).config, allow_direct=False)
    for data in (b"", bytes(broker.max_item_bytes)):
        sequence = await broker.append(Keyspace.RUNS, "a", data, None)
        assert await broker.read_last(Keyspace.RUNS, "a") == Item(sequence, data)
    assert await broker.read_next(Keyspace.RUNS, "a", sequence) is None


@pytest.mark.parametrize("answer", [b'{"seq":0,"duplicate":true}', b'{"error":{"err_code":10164}}', b"hello"])
async def test_an_answer_that_decides_nothing_is_neither_success_nor_conflict(server, open_broker, answer):
    broker = await open_broker(server.url, provision=False)

    async def respond(message):
        await message.respond(answer)

    await broker.connection.client.subscribe("callboard.log.a", cb=respond)
    with pytest.raises(NoAnswer, match=r"callboard\.log\.a"):
        await broker.append(Keyspace.LOG, "a", b"x", 0)


async def test_an_append_whose_ack_is_lost_on_the_wire_is_stored_once(link, open_broker, short_timeouts):
    store = Store(await open_broker(link.url))
    link.drop_first(rb'"seq": ?1}')
    assert await store.append(Keyspace.LOG, "a", b"x", after=0) == 1
    assert link.dropped
    assert await store.read_last(Keyspace.LOG, "a") == Item(1, b"x")


async def test_an_interrupted_upload_is_absent_but_listed_for_the_sweep(link, open_broker, monkeypatch):
    broker = await open_broker(link.url)
    link.drop_first(rb'"seq": ?1}')
    with monkeypatch.context() as impatient:  # Not for the calls below, which get one try each.
        impatient.setattr(connection, "TICK_SEC", 0.2)
        with pytest.raises(NoAnswer):
            await broker.put_object("partial", bytes(2_000_000))
    assert await broker.get_object("partial") is None
    assert await broker.list_objects() == ["partial"]


@pytest.mark.parametrize("lost", [b"item-0", b"item-2", b"item-4"])
async def test_a_feed_recovers_a_dropped_message(link, open_broker, short_timeouts, until, lost):
    store, received = Store(await open_broker(link.url)), []
    sent = [b"item-%d" % n for n in range(5)]
    link.drop_first(lost)
    cursor = await store.append(Keyspace.LEDGER, "a", b"already applied")
    await store.follow(Keyspace.LEDGER, "a", cursor, received.append)
    for data in sent:
        await store.append(Keyspace.LEDGER, "a", data)
    await until(lambda: len(received) >= len(sent))
    assert link.dropped
    assert [item.data for item in received] == sent


async def test_a_feed_outlives_its_consumer_and_leaves_none_behind(server, open_broker):
    broker, received = await open_broker(server.url), asyncio.Queue()
    jetstream = broker.connection.client.jetstream()
    reader = await broker.follow(Keyspace.LEDGER, "a", 0, received.put_nowait)
    assert await broker.append(Keyspace.LEDGER, "a", b"", None) == (await received.get()).sequence
    [consumer] = await jetstream.consumers_info("callboard_ledger")
    await jetstream.delete_consumer("callboard_ledger", consumer.name)
    assert await broker.append(Keyspace.LEDGER, "a", b"", None) == (await received.get()).sequence

    await reader.stop()
    while await jetstream.consumers_info("callboard_ledger"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def test_a_consumer_whose_making_goes_unanswered_is_made_again_before_the_request_times_out(
    link, open_broker, monkeypatch
):
    monkeypatch.setattr("callboard.bus.nats.connection.TICK_SEC", 3600)
    broker, received = await open_broker(link.url), asyncio.Queue()
    link.drop_first(b"consumer_create_response")

    await broker.follow(Keyspace.LEDGER, "a", 0, received.put_nowait)

    assert await broker.append(Keyspace.LEDGER, "a", b"", None) == (await received.get()).sequence
    assert link.dropped


async def test_a_feed_keeps_one_consumer_through_pulls_that_end_in_every_way(server, open_broker, monkeypatch):
    # No silence is long enough to rescue a stalled feed. With sizes that vary, some pulls are filled exactly.
    monkeypatch.setattr(feed, "HEARTBEAT_SEC", 15)
    monkeypatch.setattr(feed, "_SILENT_HEARTBEATS", 100)
    monkeypatch.setattr(feed, "_PULL_BYTES", 300)
    broker, received = await open_broker(server.url), asyncio.Queue()
    jetstream = broker.connection.client.jetstream()
    await broker.follow(Keyspace.LEDGER, "a", 0, received.put_nowait)
    consumers = set()
    for sequence, size in enumerate([*range(200), 5000], start=1):
        await broker.append(Keyspace.LEDGER, "a", bytes(size), sequence - 1)
        assert (await received.get()).sequence == sequence
        consumers |= {consumer.name for consumer in await jetstream.consumers_info("callboard_ledger")}
    assert len(consumers) == 1


async def test_appends_and_feeds_carry_on_across_a_killed_server(open_link, open_broker, cleanup, tmp_path, until):
    received = []

    async def write():
        for n in range(200):
            if n == 100:
                asyncio.get_running_loop().call_soon(os.kill, first.pid, signal.SIGKILL)
            await store.append(Keyspace.LOG, "a", b"%d" % n, after=n)

    async with local_server(tmp_path) as first:
        link = await open_link(first)
        store = Store(await open_broker(link.url))
        await store.follow(Keyspace.LOG, "a", 0, received.append)
        writing = asyncio.create_task(write())
        await until(lambda: not first.is_running)
        link.server = None
    link.server = await cleanup.enter_async_context(local_server(tmp_path))

    await writing
    await until(lambda: len(received) >= 200)
    assert [item.data for item in received] == [b"%d" % n for n in range(200)]


async def test_the_connection_is_rebuilt_after_an_error_that_closes_the_client(link, open_broker, until):
    broker, received = await open_broker(link.url), []
    store, first_client = Store(broker), broker.connection.client
    await store.listen("a", received.append)
    await store.follow(Keyspace.LEDGER, "a", 0, lambda item: received.append(item.data))
    link.clients[0].write(b"-ERR 'Unknown Protocol Operation'\r\n")
    await until(lambda: first_client.is_closed)

    await store.append(Keyspace.LEDGER, "a", b"item", after=0)
    await store.notify("a", b"notice")
    await until(lambda: len(received) == 2)
    assert sorted(received) == [b"item", b"notice"]


async def test_calls_fail_at_once_while_disconnected_and_closing_does_not_hang(link, open_broker, until):
    broker = await open_broker(link.url)
    await broker.follow(Keyspace.LEDGER, "a", 0, print)
    link.server = None
    link.cut()
    await until(lambda: not broker.connection.client.is_connected)
    with pytest.raises(NoAnswer, match=r"not connected to nats://\*\*\*@"):
        await broker.append(Keyspace.LEDGER, "a", b"x", None)
    await broker.close()
    assert broker.connection.client.is_closed
