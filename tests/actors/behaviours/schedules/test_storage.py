import asyncio
from collections import Counter
from datetime import UTC
from functools import partial

from support.waiting import eventually

from callboard.actors.runtime.storage.stored_runs import StoredRuns
from callboard.spec.program import schedules

NIGHTLY = {"cron": ["0 3 * * *"], "timezone": "Asia/Tokyo"}
BROKER_CALLS = ("append", "read_next", "read_last", "read_page", "last_sequence", "keys_below", "trim", "notify")


def counting_calls(broker, monkeypatch):
    calls = Counter()

    def counted(name, call, *arguments):
        calls[name] += 1
        return call(*arguments)

    for name in BROKER_CALLS:
        monkeypatch.setattr(broker, name, partial(counted, name, getattr(broker, name)))
    return calls


async def test_ten_thousand_waiting_schedules_cause_no_store_traffic_and_leave_memory(desk, monkeypatch):
    desk.timeout = None
    await asyncio.gather(*(desk.schedules.create(f"s{number}", "job", NIGHTLY) for number in range(10_000)))
    assert await desk.board.list() == []
    await desk.advance(60)
    await eventually(lambda: not desk.runs_in_memory)  # Idle runs are swept by real time.
    await desk.board.list()
    await desk.advance()
    calls = counting_calls(desk.broker, monkeypatch)

    for _ in range(30):
        await desk.advance(minutes=10)
    idle = calls.total()
    page = await desk.schedules.list(limit=10)

    assert idle == 0
    assert len(page) == 10
    assert 0 < calls.total() < 100


async def test_what_is_stored_of_a_schedule_does_not_grow_with_its_age(desk):
    async def size():
        slot = await StoredRuns(desk.board.store, desk.board.catalog).load("(schedule)default/s")
        return len(slot.snapshot())

    await desk.schedules.create("s", "job", {"every_sec": 1, "overlap": "allow_all"}, {"takes": "1d"})
    await desk.advance(30)
    young = await size()
    await desk.advance(300)

    assert await size() < young + 16


async def test_a_replay_does_not_go_astray_when_the_time_zone_database_changes(desk, monkeypatch):
    await desk.schedules.create("s", "job", NIGHTLY)
    await desk.board.list()
    await desk.advance(days=1)
    monkeypatch.setattr(schedules, "zone_named", lambda _: UTC)
    await desk.crash_and_restart()
    await desk.advance(days=1)

    found = await desk.schedules.describe("s")
    assert [f"{run.started_at:%d %H:%M}" for run in found.recent_runs] == ["03 18:00", "04 18:00", "05 03:00"]


async def test_a_schedule_whose_zone_a_node_lacks_is_parked_in_plain_view(desk, monkeypatch):
    def unknown(name):
        raise ValueError(f"{name!r} is not a time zone")

    for name in ("mended", "deleted"):
        await desk.schedules.create(name, "job", NIGHTLY | {"catchup_window_sec": 86400})
    with monkeypatch.context() as patch:
        patch.setattr(schedules, "zone_named", unknown)
        await desk.advance(hours=7)
        parked = await desk.schedules.list()
    await desk.run("(schedule)default/mended").retry()
    await desk.schedules.delete("deleted")
    await desk.advance()

    assert ["'Asia/Tokyo' is not a time zone" in found.problem for found in parked] == [True, True]
    assert [len(found.recent_runs) for found in await desk.schedules.list()] == [1]
    assert await desk.schedules.ids() == ["default/mended"]
