"""Users' own subjects and streams, as a plain NATS client reaches them."""

import asyncio
import random
from urllib.parse import urlsplit

import nats
import pytest

from callboard.bus.memory import MemoryBroker
from callboard.bus.nats import feed
from callboard.bus.outside import Incoming
from callboard.bus.store.store import Store
from callboard.bus.window import WINDOW_BYTES
from callboard.spec.program.subjects import subject_matches


@pytest.fixture
def broker(runner, open_broker, server):
    return runner.run(open_broker(server.url, provision=False))


@pytest.fixture
def outside(runner, broker):
    runner.run(broker.outside.provision(1, 60))
    return broker.outside


@pytest.fixture
def user(runner, cleanup, server):
    client = runner.run(nats.connect(server.url))
    cleanup.push_async_callback(client.close)
    return client


@pytest.fixture
def js(runner, user):
    runner.run(user.jetstream().add_stream(name="SHOP", subjects=["shop", "shop.>"]))
    return user.jetstream()


async def send_raw(server, messages):
    """As a client would that checks nothing."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    token = urlsplit(server.url).username.encode()
    writer.write(b'CONNECT {"auth_token":"%s","headers":true,"verbose":false,"pedantic":false}\r\n' % token)
    for subject, headers, data in messages:
        writer.write(b"HPUB %s %d %d\r\n%s\r\n" % (subject, len(headers), len(headers + data), headers + data))
    writer.write(b"PING\r\n")
    await reader.readuntil(b"PONG")
    writer.close()


async def test_only_a_broker_with_a_server_has_an_outside(broker):
    assert Store(MemoryBroker()).outside is None
    assert Store(broker).outside is broker.outside


async def test_the_events_stream_has_no_limits_and_takes_a_new_duplicate_window(outside, js):
    await outside.provision(1, 3600)
    config = (await js.stream_info(outside.events_stream)).config
    assert (config.name, config.subjects) == ("callboard_events", ["callboard.events.>"])
    assert (config.max_age, config.max_msgs, config.max_bytes, config.duplicate_window) == (0, -1, -1, 3600)


async def test_a_feed_gives_a_users_message_as_it_was_sent(outside, js):
    received = asyncio.Queue()
    headers = {"Callboard-Target": "ü x", "Status": "409", "Description": "mine"}
    await outside.follow(outside.events_stream, [], 0, received.put_nowait)
    await js.publish("callboard.events.bücher.lent", b"", headers=headers)
    got = await received.get()
    assert got == Incoming("callboard.events.bücher.lent", headers, b"", "callboard_events", 1, got.stored_at_us)


async def test_no_message_is_odd_enough_to_stall_a_feed_or_end_the_connection(server, broker, js, until, monkeypatch):
    monkeypatch.setattr(feed, "HEARTBEAT_SEC", 15)
    monkeypatch.setattr(feed, "_SILENT_HEARTBEATS", 100)
    monkeypatch.setattr(feed, "_PULL_BYTES", 400)
    subjects = [b"shop.a", b"shop.\xff\xfe", b"shop.a\x0cb", b"shop.\x0b", "shop.üü".encode(), b"shop.*"]
    blocks = [b"x", b"NATS/1.0", b"NATS/1.0 100 Idle Heartbeat\r\n\r\n", b"NATS/1.0 \xff\xff\xff \xff\r\n\r\n"]
    blocks += [b"NATS/1.0\r\nA:1\r\nA:  2\r\nno colon\r\n\xff: \xff\r\n\r\n", b"NATS/1.0 409\r\n\r\n"]
    pick = random.Random(1)
    sent = [(pick.choice(subjects), pick.choice(blocks), pick.randbytes(pick.randrange(200))) for _ in range(600)]
    received = []
    await broker.outside.follow("SHOP", [], 0, received.append)
    await send_raw(server, sent)
    await until(lambda: len(received) == len(sent))
    assert [incoming.data for incoming in received] == [data for *_, data in sent]
    assert broker.connection.client.stats["reconnects"] == 0
    assert (await broker.outside.describe("SHOP")).last_matching == len(sent)


@pytest.mark.parametrize("subjects", [[], ["shop.*.x"], ["shop", "shop.b.>"], ["shop.a.*", "shop.*.x"], ["*.a.y"]])
async def test_following_describing_and_counting_agree_on_what_matches(outside, js, until, subjects):
    pick, stored = random.Random(2), {}
    for subject in pick.choices(["shop", "shop.a.x", "shop.a.y", "shop.b.x", "shop.b.y.z", "shop.c"], k=60):
        stored[(await js.publish(subject, b"")).seq] = subject
    for sequence in (1, 30, 59, 60):
        await js.delete_msg("SHOP", sequence)
        del stored[sequence]

    def matching(patterns, after):
        return [n for n, s in stored.items() if n > after and any(subject_matches(p, s) for p in patterns or [">"])]

    received, wanted = [], matching(subjects, 10)
    await outside.follow("SHOP", subjects, 10, lambda incoming: received.append(incoming.sequence))
    await until(lambda: wanted[-1] in received)
    assert received == wanted
    facts = await outside.describe("SHOP", subjects)
    assert (facts.last_sequence, facts.last_matching, facts.removes_when_read) == (60, wanted[-1], False)
    for subject in subjects or [">"]:
        for after in (0, 29, 58, 99):
            assert await outside.count_after("SHOP", subject, after) == len(matching([subject], after))


async def test_a_paused_feed_loses_nothing_when_another_of_its_subjects_is_purged(outside, js, until):
    for _ in range(40):
        await js.publish("shop.a", bytes(WINDOW_BYTES // 16))
    await js.publish("shop.b", b"")
    received = []
    reader = await outside.follow("SHOP", ["shop.a", "shop.b"], 0, received.append)
    await until(lambda: len(received) >= 16)
    await js.purge_stream("SHOP", subject="shop.b")
    assert len(received) < 30
    await until(lambda: reader.consumed(received[-1]) or len(received) == 40)
    assert [incoming.sequence for incoming in received] == list(range(1, 41))


async def test_a_feed_is_not_held_up_by_other_subjects_or_by_a_failing_receiver(outside, js, until):
    for _ in range(24):
        await js.publish("shop.other", bytes(WINDOW_BYTES // 16))
    received = []
    await outside.follow("SHOP", ["shop.a", "shop.b"], 0, lambda incoming: received.append(incoming.subject) or 1 / 0)
    for subject in ("shop.a", "shop.b"):
        await js.publish(subject, b"")
    await until(lambda: len(received) == 2)
    assert received == ["shop.a", "shop.b"]


@pytest.mark.parametrize("origin", [{"mirror": {"name": "SHOP"}}, {"sources": [{"name": "SHOP"}]}])
async def test_a_feed_waits_for_its_stream_which_may_copy_another(outside, js, origin):
    received = asyncio.Queue()
    await outside.follow("COPY", ["shop.a"], 0, received.put_nowait)
    assert await outside.describe("COPY", ["shop.a"]) is None
    assert (await outside.count_after("COPY", ">", 0), await outside.sequence_before("COPY", 1)) == (0, 0)
    await js.publish("shop.a", b"1")
    await js.add_stream(nats.js.api.StreamConfig.from_response({"name": "COPY", **origin}))
    assert (await received.get()).data == b"1"
    assert (await outside.describe("COPY", ["shop.a"])).last_matching == 1


async def test_a_feed_keeps_within_the_limits_on_consumers(server_with, open_broker, until):
    broker = await open_broker(server_with("", jetstream="limits { max_request_batch: 2 }"), provision=False)
    client, received = broker.connection.client, []
    await client.request("$JS.API.STREAM.CREATE.S", b'{"name":"S","consumer_limits":{"inactive_threshold":5000000000}}')
    for _ in range(5):
        await client.request("S", b"")
    await broker.outside.follow("S", [], 0, received.append)
    await until(lambda: len(received) == 5)
    assert received[-1].sequence == 5


@pytest.mark.parametrize("retention", ["workqueue", "interest"])
async def test_a_stream_that_removes_what_is_read_is_told_apart_as_is_one_made_anew(outside, js, retention):
    earlier = await outside.describe("SHOP", ["elsewhere"])
    await js.delete_stream("SHOP")
    await js.add_stream(name="SHOP", retention=retention)
    facts = await outside.describe("SHOP")
    assert (facts.removes_when_read, facts.last_sequence, facts.last_matching) == (True, 0, 0)
    assert facts.created != earlier.created


async def test_a_time_becomes_the_cursor_of_what_was_stored_from_then_on(outside, js, until):
    for _ in range(12):
        await js.publish("shop.a", b"")
    for sequence in (1, 2, 6, 7, 12):
        await js.delete_msg("SHOP", sequence)
    stored = []
    await outside.follow("SHOP", [], 0, stored.append)
    await until(lambda: len(stored) == 7)
    for time_us in [0, *(incoming.stored_at_us + later for incoming in stored for later in (0, 1))]:
        cursor = await outside.sequence_before("SHOP", time_us)
        assert [i for i in stored if i.sequence > cursor] == [i for i in stored if i.stored_at_us >= time_us]


@pytest.mark.parametrize(("before", "left"), [(0, 3), (1, 3), (2, 2), (4, 1), (99, 1)])
async def test_trimming_events_removes_those_below_but_never_the_newest(outside, js, before, left):
    for _ in range(3):
        await js.publish("callboard.events.a.b", b"")
    await outside.trim_events(before)
    assert await outside.count_after(outside.events_stream, ">", 0) == left
    assert (await js.publish("callboard.events.a.b", b"")).seq == 4


async def test_trimming_events_does_not_rewrite_the_file_that_holds_the_rest(outside, js, server, tmp_path):
    for _ in range(14):
        await js.publish("callboard.events.a.b", bytes(300_000))
    [block] = tmp_path.rglob("callboard_events/msgs/*.blk")
    written = block.read_bytes()

    await outside.trim_events(12)

    assert await outside.count_after(outside.events_stream, ">", 0) == 3
    assert block.read_bytes().startswith(written)


@pytest.mark.parametrize(("stream", "subject"), [("a b", "a"), ("a.b", "a"), ("S", "a b"), ("S", "a" * 5000)])
async def test_a_malformed_stream_or_subject_is_never_sent(outside, stream, subject):
    for call in (outside.describe(stream, [subject]), outside.follow(stream, [subject], 0, print)):
        with pytest.raises(ValueError, match="is not a"):
            await call


async def test_one_node_gets_each_request_and_an_oversized_response_becomes_an_error(server, open_broker, user):
    requests = asyncio.Queue()
    for _ in range(2):
        node = await open_broker(server.url, provision=False)
        await node.outside.serve_requests(lambda *request: requests.put_nowait(request))

    async def answered(data, headers):
        asking = asyncio.create_task(user.request("callboard.request.a.b.c", b"?", timeout=30, headers={"K": "v"}))
        incoming, respond = await requests.get()
        assert incoming == Incoming("callboard.request.a.b.c", {"K": "v"}, b"?")
        await respond(data, headers)
        return await asking

    too_large = await answered(bytes(user.max_payload - 10), {"A": "b"})
    assert too_large.headers["Nats-Service-Error-Code"] == "413"
    assert (await answered(b"", {"Why": "a\nb\ud800", "no name": "x"})).headers == {"Why": "a b?"}
    assert (await answered(bytes(user.max_payload), {})).data == bytes(user.max_payload)
    assert requests.empty()


async def test_a_request_is_dropped_if_its_answer_would_go_to_the_store_or_the_server(outside, user, caplog):
    requests = asyncio.Queue()
    await outside.serve_requests(lambda incoming, _: requests.put_nowait(incoming.data))
    own = ["callboard.mail.0", "callboard.journal.0", "callboard.events.a.b", "$KV.callboard_meta.a", "$JS.API.INFO"]
    own.append("callboard.emit.a.b")

    for reply_to in (*own, "callboard.inbox.1", "mine.journal.0"):
        await user.publish("callboard.request.a.b", reply_to.encode(), reply=reply_to)

    assert [await requests.get(), await requests.get()] == [b"callboard.inbox.1", b"mine.journal.0"]
    assert caplog.text.count("is dropped") == len(own)


async def test_an_announcement_that_cannot_be_sent_is_left_out(outside, user):
    heard = await user.subscribe("callboard.runs.>")
    for _ in range(2):  # This client's first ping may overtake its subscription.
        await user.flush()
    for subject, data in [("runs.a b", b""), ("runs.big", bytes(2_000_000)), ("runs.completed.order", b"1")]:
        await outside.announce(subject, data)
    assert (await heard.next_msg(30)).subject == "callboard.runs.completed.order"


async def test_closing_the_broker_stops_its_outside_feeds_and_subscriptions(server, open_broker):
    before = asyncio.all_tasks()
    broker = await open_broker(server.url, provision=False)
    await broker.outside.follow("MISSING", [], 0, print)
    await broker.outside.serve_requests(print)
    await broker.close()
    await asyncio.gather(*asyncio.all_tasks() - before, return_exceptions=True)
    assert asyncio.all_tasks() == before


async def test_a_denied_subject_fails_its_own_call_at_once_and_no_other(server_with, open_broker):
    host = server_with('authorization { users: [{user: u, password: p, permissions: {publish: "open"}}] }')
    outside = (await open_broker(f"nats://u:p@{host}", provision=False)).outside
    calls = [call(subject, b"", {}) for call in (outside.publish, outside.request) for subject in ("Shut", "open")]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [PermissionError, type(None)] * 2


async def test_a_publish_is_not_done_until_the_server_has_confirmed_it(link, open_broker, until):
    outside = (await open_broker(link.url, provision=False)).outside
    link.drop_first(rb"PONG")
    publishing = asyncio.create_task(outside.publish("a", b"", {}))
    await until(lambda: link.dropped)
    link.cut()
    with pytest.raises(ConnectionError):
        await publishing


@pytest.mark.parametrize(
    "order", ["Nats-TTL", "Nats-Incr", "Nats-Batch-Id", "Nats-Schedule", "Nats-Expected-Last-Sequence"]
)
async def test_an_event_is_restored_without_its_publishers_orders_to_the_server(outside, user, order):
    """An older server stores such a header unread, where a newer one would refuse the event."""
    kept = {"Nats-Msg-Id": "e1", "Region": "north"}

    await outside.refill_events(4, [Incoming("old.events.shop.paid", kept | {order: "7"}, b"1")])

    stored = await user.jetstream().get_msg(outside.events_stream, 5)
    assert (stored.subject, stored.headers, stored.data) == ("callboard.events.shop.paid", kept, b"1")
