import asyncio
import gc
import random
from collections import Counter
from fnmatch import fnmatchcase
from types import SimpleNamespace

import pytest
from msgspec import structs

from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.partition_records import StorageState
from callboard.actors.runtime.protocol.records import About, Row
from callboard.actors.runtime.protocol.status import RunSummary
from callboard.actors.runtime.storage.journal import Journal
from callboard.actors.runtime.storage.run_index import RunIndex
from callboard.bus.broker import Keyspace
from callboard.bus.memory import MemoryBroker
from callboard.bus.store.store import Store
from callboard.client import listing
from callboard.client.index.page import Page
from callboard.client.listing import Listing, RunFilter
from callboard.spec.values.moments import as_datetime

SECOND = 10**6
KEEP_SEC = 1000
PARTITIONS = 2


def is_listed(row):
    """The engine's own runs are, only while they need an operator."""
    return row.about.workflow or row.state == "parked"


class Ledger:
    """Writes an index as partitions do, and keeps beside it what is true."""

    def __init__(self):
        self.store, self.now_us, self.serial, self.truth = Store(MemoryBroker()), SECOND, 0, {}
        self.indexes = [
            RunIndex(self.store, number, Journal(self.store, number), StorageState(), KEEP_SEC)
            for number in range(PARTITIONS)
        ]
        self.listing = self.new_listing()

    def new_listing(self):
        line, clock = SimpleNamespace(mail_senders=range(PARTITIONS)), SimpleNamespace(now_us=lambda: self.now_us)
        return Listing(self.store, line, clock)

    async def write(
        self, run_id, state, workflow="a", machine_state=None, *, takes_us=SECOND // 10, labels=None, **more
    ):
        self.serial, self.now_us = self.serial + 1, self.now_us + takes_us
        earlier, is_live = self.truth.get(run_id), state in ("running", "parked")
        started_at_us = earlier.about.started_at_us if earlier else self.now_us
        version, namespace = more.get("version", "1"), more.get("namespace", "default")
        about = About(workflow, version, started_at_us, None if is_live else self.now_us, namespace, "", labels or {})
        has_stayed = earlier and earlier.machine_state == machine_state
        entered_us = machine_state and (earlier.in_state_since_us if has_stayed else self.now_us)
        since_us, is_failing = self.now_us if is_live else None, is_live and more.get("is_failing", False)
        row = Row(run_id, self.serial, state, about, machine_state, since_us, (), entered_us, is_failing)
        index, live = self.indexes[partition_of(run_id, PARTITIONS)], [row] if is_live or earlier else []
        await index.add(live, [] if is_live else [row], self.now_us)
        self.truth[run_id] = row

    async def expire(self):
        for index in self.indexes:
            while rows := await index.next_expired(self.now_us):
                for row in rows:
                    if self.truth.get(row.id) == row:
                        del self.truth[row.id]

    async def tidy(self):
        for index in self.indexes:
            if index.should_compact(is_idle=False):
                await index.compact(self.now_us)
            if index.should_pack:
                await index.pack()

    async def ids(self, **wanted):
        return [run.id for run in (await self.listing.page(RunFilter(**wanted), fresh=False)).runs]

    def place_of(self, run_id):
        return self.truth[run_id].about.started_at_us, run_id

    def expected(self, wanted):
        is_live_only = wanted.state is None and (wanted.in_state or wanted.waiting_over or wanted.in_state_over)
        rows = [
            row
            for row in self.truth.values()
            if is_listed(row) and wanted.workflow in (None, row.about.workflow)
            if wanted.state in (None, row.state) and not (is_live_only and row.has_ended)
            if wanted.in_state in (None, row.machine_state) and (wanted.id_contains or "").lower() in row.id.lower()
            if wanted.version in (None, row.about.version) and wanted.namespace in (None, row.about.namespace)
            if wanted.labels.items() <= row.about.labels.items() and fnmatchcase(row.id, wanted.id or "*")
            if row.is_failing or not wanted.failing
            if wanted.started_after is None or as_datetime(row.about.started_at_us) >= wanted.started_after
            if wanted.started_before is None or as_datetime(row.about.started_at_us) < wanted.started_before
            if not wanted.in_state_over or row.in_state_since_us <= self.now_us - wanted.in_state_over * SECOND
            if wanted.waiting_over is None
            or (row.waiting_since_us or self.now_us) <= self.now_us - wanted.waiting_over * SECOND
        ]
        return [row.id for row in sorted(rows, key=lambda row: (-row.about.started_at_us, row.id))]


@pytest.mark.parametrize("seed", range(8))
async def test_a_listing_agrees_with_the_runs_through_retries_rewrites_and_expiry(seed):
    ledger, choose = Ledger(), random.Random(seed)
    for _ in range(600):
        index, chance = choose.choice(ledger.indexes), choose.random()
        if chance < 0.7:
            state = choose.choice(["running", "running", "parked", "completed", "failed"])
            await ledger.write(
                f"{choose.choice('rÉ')}{choose.randrange(40)}",
                state,
                choose.choice(["a", "b", None]),
                choose.choice("xy"),
                takes_us=choose.choice([0, SECOND // 10]),
                labels={name: choose.choice(["", "n", "né"]) for name in "kl" if choose.random() < 0.7},
                version=choose.choice("12"),
                namespace=choose.choice("pq"),
                is_failing=choose.random() < 0.5,
            )
        elif chance < 0.74:
            await index.compact(ledger.now_us)
        elif chance < 0.78:
            await index.pack()
        elif chance < 0.8:
            ledger.now_us += KEEP_SEC * SECOND // 2
            await ledger.expire()
        else:
            options = {"workflow": "a", "in_state": "x", "waiting_over": 2, "id_contains": "é1", "id": "r*[1-5]"}
            options |= {"version": "2", "namespace": "p", "failing": True, "in_state_over": 3}
            options["labels"] = {name: choose.choice(["", "n"]) for name in choose.choice(["k", "k", "kl", "m"])}
            starts = [as_datetime(row.about.started_at_us) for row in ledger.truth.values()] or [as_datetime(0)]
            options |= {"started_after": choose.choice(starts), "started_before": choose.choice(starts)}
            options["state"] = choose.choice(["running", "failed"])
            wanted = RunFilter(**{name: value for name, value in options.items() if choose.random() < 0.12})
            limit, offset, expected = choose.choice([0, 1, 5, 100]), choose.choice([0, 3]), ledger.expected(wanted)
            for reader in (ledger.listing, ledger.new_listing()):
                page = await reader.page(wanted, limit=limit, offset=offset, fresh=False)
                assert ([run.id for run in page.runs], page.total) == (expected[offset:][:limit], len(expected))
                assert page.runs == [RunSummary.of(ledger.truth[run.id]) for run in page.runs]
                if page.next is not None:
                    rest = await reader.page(wanted, after=page.next, fresh=False)
                    assert ([run.id for run in rest.runs], rest.offset) == (expected[offset + limit :], offset + limit)
                first = await reader.oldest(wanted, limit=limit or 1, fresh=False)
                others = await reader.oldest(wanted, limit=None, after=max(first.places, default=None), fresh=False)
                assert first.places + others.places == sorted(map(ledger.place_of, expected))
                assert (first.has_more, others.has_more, others.total) == (bool(others.places), False, len(expected))
    counted = Counter()
    for kind, count in (await ledger.listing.census(fresh=False)).kinds.items():
        counted[kind.state] += count
    assert counted == Counter(row.state for row in ledger.truth.values() if is_listed(row))


async def test_pages_skip_and_double_no_run_while_runs_come_change_and_go():
    ledger, choose, seen, after = Ledger(), random.Random(1), [], None
    for number in range(200):
        await ledger.write(f"r{number}", "running", takes_us=number % 7 == 0)
    while True:
        page = await ledger.listing.page(RunFilter(state="running"), limit=9, after=after, fresh=False)
        seen += [run.id for run in page.runs]
        if (after := page.next) is None:
            break
        await ledger.write(f"new{len(seen)}", "running")
        await ledger.write(seen[-1], "completed")
        if ledger.truth[touched := f"r{choose.randrange(200)}"].state == "running":
            await ledger.write(touched, "running", machine_state="moved")

    assert sorted(seen) == sorted(f"r{number}" for number in range(200))


async def test_a_label_that_differs_for_each_of_a_thousand_runs_finds_just_its_run(monkeypatch):
    monkeypatch.setattr("callboard.client.index.copy._ROWS_PER_SETTLING", 700)
    ledger = Ledger()
    labels = [{"customer": f"c{n}", f"batch{n // 3}": "a=b", **({"third": ""} if n % 3 else {})} for n in range(1500)]
    rows = [Row(f"r{n}", n, "running", About("a", "1", 1 + n, labels=labels[n])) for n in range(1500)]
    await ledger.indexes[0].add(rows, [], SECOND)
    await ledger.indexes[0].add([structs.replace(row, serial=2000, state="parked") for row in rows[:900]], [], SECOND)

    for number in (0, 1, 255, 256, 257, 999, 1000, 1499):
        [found] = (await ledger.listing.page(RunFilter(labels={"customer": f"c{number}"}), fresh=False)).runs
        assert (found.id, found.state) == (f"r{number}", "parked" if number < 900 else "running")
    assert await ledger.ids(labels={"batch333": "a=b"}) == ["r1001", "r1000", "r999"]
    assert await ledger.ids(labels={"batch333": "a=b", "third": ""}) == ["r1001", "r1000"]
    everything = (await ledger.listing.page(RunFilter(), fresh=False)).runs
    assert [run.labels for run in everything] == [row.about.labels for row in reversed(rows)]


@pytest.mark.parametrize("state", ["running", "completed"])
@pytest.mark.parametrize("turns", range(0, 40, 3))
async def test_no_run_is_missed_when_the_index_is_rewritten_during_a_read(state, turns):
    ledger = Ledger()
    for number in range(80):
        await ledger.write(f"r{number}", state)
    reading = asyncio.create_task(ledger.ids())
    for _ in range(turns):
        await asyncio.sleep(0)
    for index in ledger.indexes:
        await (index.compact(ledger.now_us) if state == "running" else index.pack())

    assert await reading == ledger.expected(RunFilter())


@pytest.mark.parametrize("state", ["running", "completed"])
async def test_runs_that_trickle_in_end_up_on_few_pages(state):
    ledger = Ledger()
    for number in range(3000):
        await ledger.write(f"r{number}", state)
        await ledger.tidy()

    pages = [item for prefix in ("live", "ended") async for item in ledger.store.scan(Keyspace.LEDGER, prefix)]
    assert len(pages) < 400
    assert len(await ledger.ids()) == 3000


async def test_a_packed_run_is_kept_for_its_time_and_at_most_a_hundredth_longer():
    ledger = Ledger()
    for number in range(400):
        await ledger.write(f"r{number}", "completed")
    for index in ledger.indexes:
        await index.pack()
    ended = {row.id: row.about.ended_at_us for row in ledger.truth.values()}
    ledger.now_us = ended["r250"] + KEEP_SEC * SECOND
    await ledger.expire()

    kept = set(await ledger.ids())
    assert {run_id for run_id, at_us in ended.items() if at_us > ended["r250"]} <= kept
    assert min(ended[run_id] for run_id in kept) >= ended["r250"] - KEEP_SEC * SECOND // 100


async def test_the_census_counts_starts_and_ends_by_the_minute():
    ledger = Ledger()
    await ledger.write("slow", "running")
    await ledger.listing.census(minutes=3, fresh=False)
    ledger.now_us += 60 * SECOND
    await ledger.write("slow", "failed")
    await ledger.write("quick", "completed")

    minutes = (await ledger.listing.census(minutes=3, fresh=False)).minutes
    assert minutes == [{}, {"started": 1}, {"started": 1, "failed": 1, "completed": 1}]


async def test_nothing_is_held_once_nobody_asks(monkeypatch):
    def pages_held():
        gc.collect()
        return sum(type(found) is Page for found in gc.get_objects())

    monkeypatch.setattr(listing, "FORGET_AFTER_SEC", 0)
    ledger, before = Ledger(), pages_held()
    await ledger.write("r", "running")
    assert await ledger.ids() == ["r"]
    assert pages_held() == before + 1

    await asyncio.sleep(0.001)
    assert pages_held() == before
