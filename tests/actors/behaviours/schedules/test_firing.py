"""Each test runs twice: as it is, and with every run saved, reloaded and replayed in another process."""

from datetime import UTC, datetime

import pytest
from support.determinism import Replayer, recording

from callboard import Refused
from callboard.client.scheduling.schedules import NoSuchSchedule, ScheduleExists

MINUTELY = {"every_sec": 60}
OTHER_JOB = "header: {schema_version: 2.0.0, workflow_name: job}\nmain: {set: []}\n"


@pytest.fixture(scope="module")
def replayer():
    with Replayer() as replayer:
        yield replayer


@pytest.fixture(autouse=True, params=["plain", "reloaded"])
def _checked(request, replayer):
    if request.param == "plain":
        yield
        return
    with recording(reload=True, budget=2) as record:
        yield
    assert record.faults + replayer.differences(record) == []


async def test_each_tick_starts_one_run_with_the_stated_id(desk):
    await desk.schedules.create("ops/sweep", "job", MINUTELY)
    await desk.advance(130)

    assert [run.id for run in await desk.board.list()] == [
        "job:1:default:schedule-ops/sweep-2031-03-03T12:02:00Z",
        "job:1:default:schedule-ops/sweep-2031-03-03T12:01:00Z",
    ]
    assert (await desk.schedules.describe("ops/sweep")).next_fire_times[0] == datetime(2031, 3, 3, 12, 3, tzinfo=UTC)


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", [(60, 60, "completed"), (240, 240, "running")]),
        ("buffer_one", [(60, 60, "completed"), (120, 210, "completed"), (240, 360, "running")]),
        ("buffer_all", [(60, 60, "completed"), (120, 210, "completed"), (180, 360, "running")]),
        ("cancel_other", [*((at, at, "cancelled") for at in range(60, 360, 60)), (360, 360, "running")]),
        ("terminate_other", [*((at, at, "terminated") for at in range(60, 360, 60)), (360, 360, "running")]),
        ("allow_all", [(at, at, "completed" if at < 240 else "running") for at in range(60, 420, 60)]),
    ],
)
async def test_overlap_says_what_a_fire_does_while_the_last_run_is_going(desk, overlap, expected):
    await desk.schedules.create("s", "job", MINUTELY | {"overlap": overlap}, {"takes": 150.25})
    await desk.advance(190)
    await desk.crash_and_restart()
    await desk.advance(175)

    assert await desk.runs() == expected


async def test_cancel_other_waits_for_the_cleanup_and_then_starts_the_newest_fire(desk):
    await desk.publish("""
header: {schema_version: 2.0.0, workflow_name: job, metadata: {on_cancel: tidy}}
functions: {tidy: {main: {activity: {type: builtin.delay, input: {duration: 70}}}}}
main: {activity: {type: builtin.delay, input: {duration: 1d}}}
""")
    await desk.schedules.create("s", "job", MINUTELY | {"overlap": "cancel_other"})
    await desk.advance(200)

    assert await desk.runs() == [(60, 60, "cancelled"), (180, 190, "running")]


async def test_a_run_that_fails_does_not_hold_the_next_one_back(desk):
    await desk.schedules.create("s", "job", MINUTELY, {"takes": "nonsense"})
    await desk.advance(130)

    assert await desk.runs() == [(60, 60, "failed"), (120, 120, "failed")]


async def test_fires_missed_in_an_outage_run_if_they_are_within_the_window(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"overlap": "buffer_all"})
    await desk.outage(86400)

    assert await desk.fires() == list(range(86100, 86401, 60))
    [missed] = (await desk.schedules.describe("s")).recent_misses
    assert missed.reason == "it was missed by more than 300 s, like any other until 2031-03-04T11:54:59Z"


async def test_a_window_of_zero_still_lets_punctual_fires_run(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"catchup_window_sec": 0, "jitter_sec": 20})
    await desk.outage(90)
    await desk.advance(55)

    assert await desk.fires() == [120]


async def test_fires_in_a_pause_are_not_made_up_and_a_trigger_works_meanwhile(desk):
    await desk.schedules.create("s", "job", MINUTELY)
    await desk.advance(70)
    await desk.schedules.pause("s", "repairs")
    await desk.advance(130)
    run_id = await desk.schedules.trigger("s")
    paused = await desk.schedules.describe("s")
    await desk.schedules.resume("s")
    await desk.advance(60)

    assert (paused.paused, paused.note, paused.next_fire_times) == (True, "repairs", [])
    assert run_id == "job:1:default:schedule-default/s-2031-03-03T12:03:20Z"
    assert await desk.fires() == [60, 200, 240]


async def test_a_pause_drops_the_fires_that_are_queued(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"overlap": "buffer_all"}, {"takes": 150})
    await desk.advance(130)
    await desk.schedules.pause("s")
    await desk.advance(300)

    assert await desk.fires() == [60]
    assert "paused" in (await desk.schedules.describe("s")).recent_misses[0].reason


async def test_a_trigger_obeys_overlap(desk):
    await desk.schedules.create("s", "job", MINUTELY, {"takes": 5})

    assert await desk.schedules.trigger("s") is not None
    assert await desk.schedules.trigger("s") is None
    assert await desk.fires() == [0]


async def test_triggers_in_the_second_of_another_fire_start_runs_of_their_own(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"overlap": "allow_all"})
    await desk.advance(59.75)
    await desk.schedules.trigger("s")
    await desk.schedules.trigger("s")

    assert await desk.fires() == [60, 60, 60]


async def test_jitter_delays_each_fire_by_its_own_amount_and_loses_none(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"jitter_sec": 30})
    await desk.schedules.create("wide", "job", MINUTELY | {"jitter_sec": 1000, "paused": True})
    await desk.advance(1235)
    delays = [started - due for due, started, _ in await desk.runs()]
    await desk.schedules.delete("s")
    await desk.schedules.resume("wide")
    await desk.advance(624.75)

    assert len(delays) == 20
    assert all(0 <= delay <= 30 for delay in delays)
    assert len(set(delays)) > 3
    assert await desk.fires() == list(range(60, 1860, 60))


async def test_each_fire_takes_the_version_current_then_unless_one_is_pinned(desk):
    await desk.schedules.create("free", "job", MINUTELY)
    await desk.schedules.create("pinned", "job", MINUTELY, version="1")
    await desk.advance(60)
    await desk.publish(OTHER_JOB)
    await desk.advance(60)

    for name, versions in (("free", ["1", "2"]), ("pinned", ["1", "1"])):
        assert [run.workflow_id.split(":")[1] for run in (await desk.schedules.describe(name)).recent_runs] == versions


async def test_a_fire_that_cannot_start_is_shown_and_can_be_resent(desk):
    for minute in (1, 2):
        await desk.board.start("job", id=f"job:1:default:schedule-default/s-2031-03-03T12:0{minute}:00Z")
    await desk.schedules.create("s", "job", MINUTELY)
    await desk.advance(130)
    failing, letters = await desk.schedules.describe("s"), await desk.dead_letters()
    await desk.board.dead_letters.resend()
    await desk.advance()
    mended = await desk.schedules.describe("s")

    assert failing.problem.startswith("the fire at 2031-03-03T12:02:00Z could not start: a run with the id")
    assert (len(failing.recent_misses), failing.recent_runs, failing.running) == (2, [], None)
    assert [letter.reason[:48] for letter in letters] == ["the fire at 2031-03-03T12:01:00Z could not start"]
    assert (mended.problem, len(mended.recent_runs)) == (None, 1)


async def test_deleting_leaves_started_runs_alone_and_frees_the_id(desk):
    await desk.schedules.create("s", "job", MINUTELY, {"takes": 100})
    await desk.advance(70)
    await desk.schedules.delete("s")
    assert await desk.schedules.ids() == []
    await desk.advance(200)

    assert await desk.runs() == [(60, 60, "completed")]
    for call in (desk.schedules.describe, desk.schedules.pause, desk.schedules.trigger, desk.schedules.delete):
        with pytest.raises(NoSuchSchedule):
            await call("s")
    assert (await desk.schedules.create("s", "job", MINUTELY)).action == "created"
    assert await desk.schedules.ids() == ["default/s"]


async def test_if_exists_replaces_keeps_or_fails(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"paused": True})

    assert (await desk.schedules.create("s", "job", {"every_sec": 5}, if_exists="keep")).action == "kept"
    with pytest.raises(ScheduleExists):
        await desk.schedules.create("s", "job", {"every_sec": 5}, if_exists="fail")
    assert (await desk.schedules.describe("s")).timing == "every 1m"
    assert (await desk.schedules.create("s", "job", {"every_sec": 50})).action == "replaced"
    await desk.advance(110)
    assert await desk.fires() == [50, 100]


async def test_an_update_replaces_everything_but_the_pause(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"paused": True, "note": "old"}, {"takes": 1})
    await desk.schedules.update("s", "job", {"cron": "5 * * * *"})
    updated = await desk.schedules.describe("s")
    await desk.schedules.update("s", "job", {"cron": "5 * * * *", "paused": False})
    await desk.advance(400)

    assert (updated.paused, updated.note, updated.input_data, updated.timing) == (True, None, None, "5 * * * * (UTC)")
    assert await desk.fires() == [300]
    with pytest.raises(NoSuchSchedule):
        await desk.schedules.update("other", "job", MINUTELY)


async def test_replacing_a_schedule_does_not_forget_the_run_that_is_going(desk):
    await desk.schedules.create("s", "job", MINUTELY | {"overlap": "allow_all"}, {"takes": 100})
    await desk.advance(70)
    await desk.schedules.create("s", "job", MINUTELY, {"takes": 100})
    await desk.advance(120)

    assert await desk.fires() == [60, 180]


async def test_a_change_under_one_key_is_made_once(desk):
    async def twice(key, verb, *arguments):
        first, second = [await getattr(desk.schedules.once(key), verb)(*arguments) for _ in range(2)]
        assert first == second
        return first

    assert (await twice("a", "create", "s", "job", MINUTELY | {"overlap": "allow_all"})).action == "created"
    await twice("b", "trigger", "s")
    await twice("c", "delete", "s")
    assert await desk.fires() == [0]


async def test_stray_events_do_not_disturb_a_schedule_or_the_schedule_index(desk):
    await desk.schedules.create("s", "job", MINUTELY)
    for run_id in ("(schedule)default/s", "(schedules)"):
        await desk.run(run_id).send("hello", {"order": "put"})
    await desk.advance(60)

    assert [found.fire_count for found in await desk.schedules.list()] == [1]


async def test_both_clock_change_days_follow_the_rule(desk):
    await desk.schedules.create("s", "job", {"cron": ["30 2 29-31 3 *", "30 2 26 10 *"], "timezone": "Europe/Berlin"})
    await desk.advance(days=240)

    assert [f"{run.started_at:%m-%d %H:%M}" for run in (await desk.schedules.describe("s")).recent_runs] == [
        "03-29 01:30",
        "03-30 01:00",
        "03-31 00:30",
        "10-26 00:30",
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("a/b/c", "job", MINUTELY), "not a schedule's id"),
        (("a b", "job", MINUTELY), "not a schedule's id"),
        (("a" * 300, "job", MINUTELY), "over the limit"),
        ((None, "job", MINUTELY), "needs an id"),
        (("s", "jobb", MINUTELY), "did you mean 'job'"),
        (("s", "flows/job.yaml", MINUTELY), "a file cannot be scheduled"),
        (("s", "7/job", MINUTELY), "no version of 'job' fits 7"),
        (("s", "job", MINUTELY, [1]), "the input must be a mapping"),
        (("s", "job", {"cron": "often"}), "five fields"),
    ],
)
async def test_a_schedule_that_could_not_work_is_refused(desk, arguments, words):
    with pytest.raises(Refused, match=words):
        await desk.schedules.create(*arguments)
    assert await desk.schedules.list() == []


@pytest.mark.parametrize(
    ("overlap", "fate", "runs"),
    [("skip", "skipped", 1), ("buffer_one", "queued", 1), ("cancel_other", "started", 2), ("allow_all", "started", 2)],
)
async def test_a_fire_says_what_became_of_it_and_only_one_that_starts_counts_as_a_run(desk, overlap, fate, runs):
    await desk.schedules.create("s", "job", MINUTELY | {"overlap": overlap}, {"takes": 5})
    await desk.schedules.fire("s")

    fire = await desk.schedules.fire("s")

    schedule = await desk.schedules.describe("s")
    assert (fire.fate, schedule.fire_count, schedule.run_count) == (fate, 2, runs)
    assert fire.run_id == (schedule.recent_runs[-1].workflow_id if fate == "started" else None)
