"""The store, over both brokers."""

import asyncio
import random

import pytest

from callboard.bus.broker import Conflict, Damaged, Item, Keyspace, NoAnswer
from callboard.bus.memory import MemoryBroker
from callboard.bus.store import store as store_module
from callboard.bus.store.frames import HEADER_BYTES, ObjectName, frame, unframe
from callboard.bus.store.store import Store
from callboard.bus.window import WINDOW_BYTES
from callboard.spec.errors import Unavailable

LARGE = random.Random(1).randbytes(1_100_000)
either_size = pytest.mark.parametrize("data", [b"small", LARGE], ids=["small", "large"])
either_kind = pytest.mark.parametrize("keyspace", [Keyspace.LOG, Keyspace.RUNS])


def lose_answer(broker, method, *, lands, meanwhile=None):
    """The next call of the method goes unanswered, whether or not it took effect."""
    original = getattr(broker, method)
    is_first = True

    async def once(*arguments):
        nonlocal is_first
        if not is_first:
            return await original(*arguments)
        is_first = False
        if lands:
            await original(*arguments)
        if meanwhile:
            await meanwhile()
        raise NoAnswer("lost")

    setattr(broker, method, once)


async def test_data_of_any_size_comes_back_as_it_went_in(store, broker):
    largest_inline = broker.max_item_bytes - HEADER_BYTES
    for size, objects in [(0, 0), (largest_inline, 0), (largest_inline + 1, 1)]:
        sequence = await store.append(Keyspace.LOG, "a", LARGE[:size])
        assert await store.read_last(Keyspace.LOG, "a") == Item(sequence, LARGE[:size])
        assert await store.read_next(Keyspace.LOG, "a", sequence - 1) == Item(sequence, LARGE[:size])
        assert len(await broker.list_objects()) == objects


@either_size
@either_kind
@pytest.mark.parametrize("lands", [True, False])
async def test_a_conditional_append_whose_answer_is_lost_is_stored_once(store, broker, keyspace, data, lands):
    lose_answer(broker, "append", lands=lands)
    assert await store.append(keyspace, "a", data, after=0) == 1
    assert await store.read_last(keyspace, "a") == Item(1, data)


async def test_a_writer_learns_by_a_mark_that_there_is_no_next_item(store):
    first = await store.append(Keyspace.LEDGER, "a", b"first")
    assert await store.read_next_or_mark(Keyspace.LEDGER, "a", 0, b"mark") == Item(first, b"first")

    mark = await store.read_next_or_mark(Keyspace.LEDGER, "a", first, b"mark")

    assert await store.read_last(Keyspace.LEDGER, "a") == Item(mark, b"mark")


@pytest.mark.parametrize("stale_reads", [1, 2])
async def test_a_server_that_is_behind_does_not_hide_the_next_item_from_a_writer(store, broker, stale_reads):
    first = await store.append(Keyspace.LEDGER, "a", b"first")
    read_next, stale = broker.read_next, [None] * stale_reads

    async def from_behind(*arguments):
        return stale.pop() if stale else await read_next(*arguments)

    broker.read_next = from_behind

    assert await store.read_next_or_mark(Keyspace.LEDGER, "a", 0, b"mark") == Item(first, b"first")


async def test_an_append_that_landed_is_recognised_behind_a_rivals_later_one(store, broker):
    lose_answer(broker, "append", lands=True, meanwhile=lambda: store.append(Keyspace.LOG, "a", b"rival", after=1))
    assert await store.append(Keyspace.LOG, "a", b"mine", after=0) == 1


@either_size
@either_kind
async def test_an_append_beaten_during_its_retry_conflicts_and_leaves_no_object(store, broker, keyspace, data):
    lose_answer(broker, "append", lands=False, meanwhile=lambda: store.append(keyspace, "a", b"rival", after=0))
    with pytest.raises(Conflict):
        await store.append(keyspace, "a", data, after=0)
    assert await broker.list_objects() == []


@either_size
async def test_an_append_refused_at_once_conflicts_even_with_the_same_bytes(store, broker, data):
    await store.append(Keyspace.RUNS, "a", data, after=0)
    objects = await broker.list_objects()
    with pytest.raises(Conflict):
        await store.append(Keyspace.RUNS, "a", data, after=0)
    assert await broker.list_objects() == objects


async def test_trimming_one_copy_of_a_duplicated_large_item_leaves_the_other_whole(store, broker):
    lose_answer(broker, "append", lands=True)
    assert await store.append(Keyspace.LEDGER, "a", LARGE) == 2
    assert await store.read_next(Keyspace.LEDGER, "a", 0) == Item(1, LARGE)
    await store.trim(Keyspace.LEDGER, "a", 2)
    assert await store.read_next(Keyspace.LEDGER, "a", 0) == Item(2, LARGE)
    assert len(await broker.list_objects()) == 1


async def test_an_unanswered_upload_is_replaced_and_not_left_behind(store, broker):
    lose_answer(broker, "put_object", lands=True)
    await store.append(Keyspace.RUNS, "a", LARGE, after=0)
    assert len(await broker.list_objects()) == 1


@pytest.mark.parametrize("method", ["read_last", "get_object"])
async def test_a_failed_read_does_not_mean_absent(store, broker, method):
    await store.append(Keyspace.RUNS, "a", LARGE)
    lose_answer(broker, method, lands=False)
    assert await store.read_last(Keyspace.RUNS, "a") == Item(1, LARGE)


async def test_an_outage_is_warned_of_once_and_closing_ends_the_waiting(monkeypatch, caplog, until):
    monkeypatch.setattr(store_module, "WARN_AFTER_SEC", 0)
    broker, tries = MemoryBroker(), []

    async def full(*arguments):
        tries.append(arguments)
        raise NoAnswer("the disk is full")

    broker.append = full
    store = Store(broker)
    calls = asyncio.gather(*(store.append(Keyspace.RUNS, key, b"", after=0) for key in "abc"), return_exceptions=True)
    await until(lambda: len(tries) >= 9)
    await store.close()
    assert [type(outcome) for outcome in await calls] == [Unavailable] * 3
    assert caplog.messages == ["waiting for the store: the disk is full"]


async def test_a_later_process_that_read_an_item_deletes_its_object_with_it(store, broker, new_broker):
    await store.append(Keyspace.RUNS, "a", LARGE)
    for _ in range(2):
        await store.append(Keyspace.LOG, "a", LARGE)
    later = Store(await new_broker())

    await later.append(Keyspace.RUNS, "a", b"small", after=(await later.read_last(Keyspace.RUNS, "a")).sequence)
    assert len(await broker.list_objects()) == 2
    for after in (0, 1):
        await later.read_next(Keyspace.LOG, "a", after)
    await later.trim(Keyspace.LOG, "a", 2)
    assert len(await broker.list_objects()) == 1
    assert await later.read_last(Keyspace.LOG, "a") == Item(2, LARGE)


async def test_a_reader_whose_value_is_overwritten_under_it_gets_the_new_one(store, broker):
    await store.append(Keyspace.RUNS, "a", LARGE)
    lose_answer(broker, "get_object", lands=False, meanwhile=lambda: store.append(Keyspace.RUNS, "a", b"new"))
    assert await store.read_last(Keyspace.RUNS, "a") == Item(2, b"new")


async def test_a_store_remembers_only_so_many_objects_and_a_sweep_gets_the_rest(monkeypatch):
    monkeypatch.setattr(store_module, "REMEMBERED_KEYS", 3)
    broker = MemoryBroker(max_item_bytes=100)
    store = Store(broker)
    for data in (bytes(200), b"small"):
        for key in "abcde":
            await store.append(Keyspace.RUNS, key, data)
    assert await store.sweep(0) == 2
    assert await broker.list_objects() == []


async def test_a_sweep_deletes_only_old_objects_that_nothing_points_to(store, broker):
    await store.append(Keyspace.LOG, "a", b"small")
    await store.append(Keyspace.LOG, "a", LARGE)
    await store.append(Keyspace.LOG, "a", LARGE, after=2)
    await store.append(Keyspace.RUNS, "a", LARGE, after=0)
    await broker.append(Keyspace.META, "a", b"unreadable", None)
    await broker.put_object(ObjectName.new(Keyspace.META, "a", 0), b"perhaps in use")
    await broker.put_object("not-ours", b"x")
    kept = sorted(await broker.list_objects())
    for origin in [(Keyspace.LOG, "a", None), (Keyspace.LOG, "a", 2), (Keyspace.RUNS, "b", 0), (None, "client", None)]:
        await broker.put_object(ObjectName.new(*origin), b"orphan")

    assert await store.sweep(older_than_sec=3600) == 0
    lose_answer(broker, "read_next", lands=False)
    assert await store.sweep(older_than_sec=0) == 4
    assert sorted(await broker.list_objects()) == kept


def test_any_flipped_bit_or_lost_tail_is_noticed():
    framed = frame(b"payload")
    for bit in range(8 * len(framed)):
        with pytest.raises(Damaged):
            unframe(Item(1, (int.from_bytes(framed) ^ 1 << bit).to_bytes(len(framed))))
    for length in range(len(framed)):
        with pytest.raises(Damaged):
            unframe(Item(1, framed[:length]))


async def test_damaged_items_raise_when_read_and_come_empty_in_a_feed(store, broker, until):
    await broker.append(Keyspace.LEDGER, "a", b'{"foreign": true}', None)
    await broker.append(Keyspace.LEDGER, "a", frame(b"data")[:-1] + b"!", None)
    await store.append(Keyspace.LEDGER, "a", LARGE)
    await broker.delete_object(*await broker.list_objects())
    await store.append(Keyspace.LEDGER, "a", b"sound")

    for after in range(3):
        with pytest.raises(Damaged) as caught:
            await store.read_next(Keyspace.LEDGER, "a", after)
        assert caught.value.sequence == after + 1
    received = []
    await store.follow(Keyspace.LEDGER, "a", 0, received.append)
    await until(lambda: len(received) == 4)
    assert [(item.sequence, item.data) for item in received] == [(1, b""), (2, b""), (3, b""), (4, b"sound")]


async def test_large_items_and_notices_keep_their_place_in_the_order(store, broker, until):
    sent = [b"1", LARGE, b"2", b"3", LARGE[::-1], b"4"]
    items, notices = [], []
    await store.listen("a", notices.append)
    for data in sent:
        await store.notify("a", data)
    await until(lambda: len(notices) == len(sent))
    assert notices == sent
    assert await broker.list_objects() == []

    for data in sent:
        await store.append(Keyspace.LEDGER, "a", data)
    await store.follow(Keyspace.LEDGER, "a", 0, items.append)
    await until(lambda: len(items) == len(sent))
    assert [item.data for item in items] == sent


async def test_a_feed_fetches_no_more_large_values_until_some_are_consumed(until):
    store = Store(MemoryBroker())
    for _ in range(6):
        await store.append(Keyspace.LEDGER, "a", bytes(WINDOW_BYTES // 2))
    received = []
    feed = await store.follow(Keyspace.LEDGER, "a", 0, received.append)
    for _ in range(50):
        await asyncio.sleep(0)
    assert len(received) == 2
    await until(lambda: feed.consumed(received[-1]) or len(received) == 6)


async def test_a_receiver_that_raises_is_logged_and_still_gets_the_next_item(store, caplog, until):
    await store.follow(Keyspace.LEDGER, "a", 0, lambda item: 1 / 0)
    for data in (LARGE, b"small"):
        await store.append(Keyspace.LEDGER, "a", data)
    await until(lambda: len(caplog.messages) == 2)
    assert caplog.messages == ["ledger a: the receiver failed"] * 2


async def test_closing_a_store_stops_its_readers_and_no_others(store, new_broker, until):
    other = Store(await new_broker())
    closed, live = [], []
    await store.follow(Keyspace.LEDGER, "a", 0, closed.append)
    await other.follow(Keyspace.LEDGER, "a", 0, live.append)
    await store.close()
    await other.append(Keyspace.LEDGER, "a", b"x")
    await until(lambda: live)
    assert closed == []
    with pytest.raises(Unavailable):
        await store.read_last(Keyspace.LEDGER, "a")


@pytest.mark.parametrize("cause", ["time", "bytes"])
async def test_with_replicas_a_trim_of_recent_items_waits_for_time_or_bytes(monkeypatch, cleanup, until, cause):
    monkeypatch.setattr("callboard.bus.store.late_trims.ENOUGH_BYTES", 100)
    monkeypatch.setattr("callboard.bus.store.late_trims._LOOKS_PER_DELAY", 10 if cause == "time" else 10**6)
    broker = MemoryBroker()
    broker.trim_delay_sec = 0.05 if cause == "time" else 3600
    store = Store(broker)
    cleanup.push_async_callback(store.close)
    for after in range(3):
        await store.append(Keyspace.JOURNAL, "0", b"old", after=after)

    await store.trim_when_safe(Keyspace.JOURNAL, "0", 3)
    assert await store.count(Keyspace.JOURNAL) == 3
    await store.append(Keyspace.JOURNAL, "0", bytes(100 if cause == "bytes" else 1), after=3)

    async def is_trimmed():
        return (await store.read_next(Keyspace.JOURNAL, "0", 0)).sequence == 3

    await until(is_trimmed)
