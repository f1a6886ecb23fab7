"""What every broker does. Each test runs in memory and on JetStream."""

import asyncio
import time

import pytest

from callboard.bus.broker import Conflict, Item, Keyspace
from callboard.bus.window import WINDOW_BYTES


async def all_items(broker, keyspace, key):
    items = []
    while item := await broker.read_next(keyspace, key, items[-1].sequence if items else 0):
        items.append(item)
    return items


@pytest.mark.parametrize("keyspace", [Keyspace.MAIL, Keyspace.JOURNAL])
async def test_a_split_keyspace_numbers_and_trims_each_partition_by_itself(broker, keyspace):
    await broker.provision_partitions(3)

    assert [await broker.append(keyspace, key, key.encode(), None) for key in "0202"] == [1, 1, 2, 2]
    assert await broker.append(keyspace, "2", b"last", 2) == 3
    await broker.trim(keyspace, "2", 3)
    assert await all_items(broker, keyspace, "0") == [Item(1, b"0"), Item(2, b"0")]
    assert await broker.read_page(keyspace, "2", False, 0, 9, 100) == [("2", Item(3, b"last"))]
    assert (await broker.count(keyspace), await broker.last_sequence(keyspace)) == (3, 3)
    await broker.clear(keyspace)
    assert await broker.count(keyspace) == 0


@pytest.mark.parametrize("keyspace", [keyspace for keyspace in Keyspace if not keyspace.is_split])
async def test_a_keyspace_numbers_all_of_its_keys_together(broker, keyspace):
    assert [await broker.append(keyspace, key, key.encode(), None) for key in ("a", "a.b", "c")] == [1, 2, 3]
    assert await broker.read_last(keyspace, "a") == Item(1, b"a")
    assert await broker.read_next(keyspace, "a.b", 0) == Item(2, b"a.b")
    assert await broker.read_next(keyspace, "a.b", 2) is None
    assert await broker.read_next(keyspace, "c", 99) is None
    assert await broker.read_last(keyspace, "d") is None


@pytest.mark.parametrize("keyspace", [Keyspace.LOG, Keyspace.RUNS])
async def test_a_conditional_append_needs_the_last_sequence_of_its_own_key(broker, keyspace):
    first = await broker.append(keyspace, "a", b"1", 0)
    other = await broker.append(keyspace, "b", b"x", 0)
    for wrong in (0, other, 99):
        with pytest.raises(Conflict):
            await broker.append(keyspace, "a", b"no", wrong)
    assert await broker.append(keyspace, "a", b"2", first) == 3


async def test_only_one_of_many_racing_appends_wins(broker):
    appends = [broker.append(Keyspace.LOG, "p", b"%d" % n, 0) for n in range(400)]
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    assert sum(isinstance(outcome, Conflict) for outcome in outcomes) == 399
    assert await all_items(broker, Keyspace.LOG, "p") == [Item(1, b"%d" % outcomes.index(1))]


@pytest.mark.parametrize("keyspace", [Keyspace.LOG, Keyspace.RUNS])
async def test_an_emptied_key_accepts_zero_again_and_not_its_old_sequence(broker, keyspace):
    last = await broker.append(keyspace, "a", b"1", 0)
    await broker.trim(keyspace, "a", last + 1)
    with pytest.raises(Conflict):
        await broker.append(keyspace, "a", b"2", last)
    assert await broker.append(keyspace, "a", b"2", 0) == 2


async def test_a_bucket_keeps_only_the_last_item(broker):
    await broker.append(Keyspace.META, "a", b"old", None)
    await broker.append(Keyspace.META, "a", b"new", None)
    assert await all_items(broker, Keyspace.META, "a") == [Item(2, b"new")]


@pytest.mark.parametrize(("before", "left"), [(0, [1, 3]), (1, [1, 3]), (2, [3]), (3, [3]), (4, []), (2**62, [])])
async def test_a_trim_removes_one_keys_items_below_the_sequence(broker, before, left):
    for key in "abab":
        await broker.append(Keyspace.LOG, key, b"x", None)
    await broker.trim(Keyspace.LOG, "a", before)
    assert [item.sequence for item in await all_items(broker, Keyspace.LOG, "a")] == left
    assert [item.sequence for item in await all_items(broker, Keyspace.LOG, "b")] == [2, 4]
    assert await broker.append(Keyspace.LOG, "a", b"x", None) == 5


@pytest.mark.parametrize("keyspace", [Keyspace.LOG, Keyspace.RUNS])
async def test_trimming_a_whole_keyspace_removes_every_keys_items_below_the_sequence(broker, keyspace):
    for key in "abcd":
        await broker.append(keyspace, key, b"x", None)

    await broker.trim_all(keyspace, 3)

    assert [[item.sequence for item in await all_items(broker, keyspace, key)] for key in "abcd"] == [[], [], [3], [4]]
    assert await broker.append(keyspace, "a", b"x", None) == 5


@pytest.mark.parametrize("key", ["*", "a.>", "", "a..b", "a b", "a\n", ".a", "é", "k" * 5000])
async def test_a_key_that_could_reach_other_keys_or_end_the_connection_is_rejected(broker, key):
    await broker.append(Keyspace.RUNS, "a.b", b"kept", None)
    with pytest.raises(ValueError, match="not a key"):
        await broker.trim(Keyspace.RUNS, key, 99)
    with pytest.raises(ValueError, match="not a key"):
        await broker.append(Keyspace.RUNS, key, b"", None)
    assert await broker.read_last(Keyspace.RUNS, "a.b") == Item(1, b"kept")


async def test_items_from_empty_to_the_largest_size_are_stored_and_no_larger(broker):
    key = "k" * 1024
    for data in (b"", b"x" * broker.max_item_bytes):
        sequence = await broker.append(Keyspace.LOG, key, data, 1 if data else 0)
        assert await broker.read_last(Keyspace.LOG, key) == Item(sequence, data)
    with pytest.raises(ValueError, match="do not fit"):
        await broker.append(Keyspace.LOG, key, data + b"x", None)


async def test_a_feed_gives_old_and_then_new_items_of_its_key_with_their_times(broker, until):
    began_us = time.time_ns() // 1000
    for key in "aab":
        await broker.append(Keyspace.LEDGER, key, b"old", None)
    received = []
    await broker.follow(Keyspace.LEDGER, "a", 1, received.append)
    assert received == []
    await broker.append(Keyspace.LEDGER, "a", b"new", None)
    await until(lambda: len(received) == 2)
    assert [(item.sequence, item.data) for item in received] == [(2, b"old"), (4, b"new")]
    assert began_us <= received[0].stored_at_us <= received[1].stored_at_us <= time.time_ns() // 1000


async def test_a_feed_that_starts_beyond_the_end_skips_what_is_below_its_cursor(broker, until):
    received = []
    await broker.follow(Keyspace.LEDGER, "a", 3, received.append)
    for _ in range(4):
        await broker.append(Keyspace.LEDGER, "a", b"", None)
    await until(lambda: received)
    assert [item.sequence for item in received] == [4]


async def test_a_feed_loses_nothing_while_its_key_and_others_are_trimmed(broker):
    received = asyncio.Queue()
    await broker.follow(Keyspace.LEDGER, "a", 0, received.put_nowait)
    for _ in range(20):
        first, _, second = [await broker.append(Keyspace.LEDGER, key, b"", None) for key in "aba"]
        await broker.trim(Keyspace.LEDGER, "a", first)
        await broker.trim(Keyspace.LEDGER, "b", second)
        assert [(await received.get()).sequence for _ in range(2)] == [first, second]


async def test_a_feed_pauses_until_its_items_are_consumed(broker, until):
    size = WINDOW_BYTES // 16
    for _ in range(48):
        await broker.append(Keyspace.LEDGER, "a", bytes(size), None)
    received = []
    feed = await broker.follow(Keyspace.LEDGER, "a", 0, received.append)
    await until(lambda: len(received) >= 16)
    for _ in range(50):
        await broker.read_last(Keyspace.LEDGER, "b")
    assert len(received) <= 20

    await until(lambda: feed.consumed(received[-1]) or len(received) == 48)
    assert [item.sequence for item in received] == list(range(1, 49))


async def test_a_stopped_feed_or_listener_gets_nothing_more(broker, until):
    stopped, live = [], []
    for receive in (stopped.append, live.append):
        readers = [await broker.follow(Keyspace.LEDGER, "a", 0, receive), await broker.listen("a", receive)]
        if receive == stopped.append:
            for reader in readers * 2:
                await reader.stop()
    await broker.append(Keyspace.LEDGER, "a", b"x", None)
    await broker.notify("a", b"x")
    await until(lambda: len(live) == 2)
    assert stopped == []


async def test_notices_reach_those_who_listen_at_the_time_in_order(broker, new_broker, until):
    sender = await new_broker()
    await broker.notify("client.1", b"too early")
    received = []
    await broker.listen("client.1", received.append)
    for address, data in [("client.1", b"a"), ("client.2", b"other"), ("client.1", b"b")]:
        await sender.notify(address, data)
    assert received == []
    await until(lambda: len(received) == 2)
    assert received == [b"a", b"b"]


@pytest.mark.parametrize("size", [0, 1, 2_500_000])
async def test_an_object_is_there_from_its_put_to_its_deletion(broker, size):
    data = (bytes(range(251)) * 10_000)[:size]
    await broker.put_object("a.b", data)
    await broker.put_object("a", b"other")
    assert await broker.get_object("a.b") == data
    assert sorted(await broker.list_objects()) == ["a", "a.b"]

    for _ in range(2):
        await broker.delete_object("a.b")
    assert await broker.get_object("a.b") is None
    assert await broker.list_objects() == ["a"]


async def test_what_is_stored_outlives_the_broker_being_closed(broker, new_broker):
    await broker.append(Keyspace.RUNS, "a", b"kept", 0)
    await broker.close()
    assert await (await new_broker()).read_last(Keyspace.RUNS, "a") == Item(1, b"kept")
