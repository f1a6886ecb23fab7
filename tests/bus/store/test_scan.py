"""Scanning a key and those below it, over both brokers."""

import asyncio
import random

import pytest

from callboard.bus.broker import Item, Keyspace
from callboard.bus.nats import consumers
from callboard.bus.store import scan
from callboard.bus.store.store import Store


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(scan, "PAGE_ITEMS", 40)
    monkeypatch.setattr(consumers, "_PAGE_BYTES", 5000)


async def scanned(store, *arguments):
    return [entry async for entry in store.scan(*arguments)]


async def fill(store, keyspace, keys):
    sequences = await asyncio.gather(*(store.append(keyspace, key, key.encode()) for key in keys))
    return [(key, Item(sequence, key.encode())) for sequence, key in sorted(zip(sequences, keys, strict=True))]


@pytest.mark.parametrize("count", [0, 5, 400])
async def test_a_scan_gives_the_key_and_those_below_it_in_order(store, count):
    keys = random.Random(count).choices(["a", "a.b", "a.b.c", "a.d", "ab", "b.a"], k=count)
    stored = await fill(store, Keyspace.LEDGER, keys)
    for prefix, after in [("a", 0), ("a", count // 2), ("a.b", 0), ("b", 1), ("c", 0), ("a", count + 9)]:
        wanted = [(key, item) for key, item in stored[after:] if f"{key}.".startswith(f"{prefix}.")]
        assert await scanned(store, Keyspace.LEDGER, prefix, after) == wanted


async def test_a_scan_of_a_bucket_gives_each_keys_last_item_unless_it_was_trimmed(store):
    keys = [f"p.{n}" for n in range(100)]
    await fill(store, Keyspace.RUNS, keys)
    latest = await fill(store, Keyspace.RUNS, keys)
    for key, item in latest[:70]:
        await store.trim(Keyspace.RUNS, key, item.sequence + 1)
    assert await scanned(store, Keyspace.RUNS, "p") == latest[70:]


async def test_a_scan_ends_where_the_keyspace_did_when_it_began(store):
    stored, seen = await fill(store, Keyspace.LOG, ["a", "a.b"] * 50), []
    async for key, item in store.scan(Keyspace.LOG, "a"):
        seen.append((key, item))
        await store.append(Keyspace.LOG, key, b"later")
    assert seen == stored


async def test_a_scan_misses_nothing_that_stays_while_other_items_are_trimmed(store):
    stored = await fill(store, Keyspace.LOG, [f"a.{n}" if n % 7 else "a" for n in range(600)])
    doomed = sorted({key for key, _ in stored[100:300] + stored[500:]})
    random.Random(1).shuffle(doomed)

    async def trim():
        for key in doomed:
            await store.trim(Keyspace.LOG, key, 601)

    trimming = asyncio.create_task(trim())
    while not trimming.done():
        seen = await scanned(store, Keyspace.LOG, "a")
        assert [entry for entry in seen if entry[0] not in doomed] == [e for e in stored if e[0] not in doomed]
    await trimming


async def test_a_scan_fetches_large_values_and_skips_damaged_items_with_a_warning(store, broker, caplog):
    await fill(store, Keyspace.LEDGER, ["a.small"] * 20)
    await broker.append(Keyspace.LEDGER, "a.bad", b"not framed", None)
    values = [bytes(20_000), bytes(2_000_000), b""]
    for value in values:
        await store.append(Keyspace.LEDGER, "a.good", value)
    assert [item.data for _, item in await scanned(store, Keyspace.LEDGER, "a")] == [b"a.small"] * 20 + values
    assert "a.bad: item 21" in caplog.text


async def test_a_scan_recovers_an_item_lost_on_the_wire(link, open_broker):
    store = Store(await open_broker(link.url))
    stored = await fill(store, Keyspace.LOG, [f"a.k{n}" for n in range(60)])
    link.drop_first(rb"a\.k30")
    assert await scanned(store, Keyspace.LOG, "a") == stored
    assert link.dropped


async def test_a_handful_of_items_is_scanned_without_a_consumer(link, open_broker):
    store, frames = Store(await open_broker(link.url)), []
    stored = await fill(store, Keyspace.LOG, ["a", "a.b"] * 5)
    link.tamper = lambda frame: frames.append(frame) or frame
    assert await scanned(store, Keyspace.LOG, "a") == stored
    assert not any(b"consumer_create" in frame for frame in frames)


async def test_a_trimmed_key_leaves_no_subject_in_its_bucket_and_can_be_created_again(server, open_broker):
    broker = await open_broker(server.url)
    store = Store(broker)
    sequence = await store.append(Keyspace.RUNS, "p.a", b"old", after=0)
    await store.trim(Keyspace.RUNS, "p.a", sequence + 1)
    state = (await broker.connection.client.jetstream().stream_info("KV_callboard_runs", subjects_filter=">")).state
    assert (state.messages, state.subjects) == (0, None)
    assert await store.append(Keyspace.RUNS, "p.a", b"new", after=0) == sequence + 1
