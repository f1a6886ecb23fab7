"""The schedule that a steps workflow has in its own document."""

import json

from callboard.sources.files import Sources

OWN = "default/tally@own"
MATCH = {"type": "matcher", "properties": {"left": [], "right": [], "matchOn": ["k"]}}
APPROVAL = {"type": "PbotApproval", "properties": {"comment": "Go on?"}}


def tally(schedule, steps=(MATCH,), name="tally"):
    return json.dumps({"name": name, "definition": {"actions": steps, **({"schedule": schedule} if schedule else {})}})


async def publish(desk, *arguments, **options):
    await desk.publish(tally(*arguments, **options), "tally.json")


async def test_it_first_fires_one_interval_after_publishing_and_a_repeated_deploy_does_not_reset_it(desk):
    await desk.advance(7)
    await publish(desk, {"every": "30m"})
    await desk.advance(minutes=20)
    await publish(desk, {"every": "30m"})
    await desk.advance(minutes=45)

    assert await desk.fires() == [1807, 3607]
    assert await desk.schedules.ids() == [OWN]


async def test_it_follows_new_versions_and_goes_when_one_drops_it(desk):
    await publish(desk, {"every": "10m"})
    await desk.advance(minutes=5)
    await publish(desk, {"every": "10m"}, (MATCH, MATCH))
    await desk.advance(minutes=6)
    await publish(desk, {"every": "1d", "at": "14:00", "timezone": "Europe/Berlin"})
    await desk.advance(hours=1)
    found = await desk.schedules.describe(OWN)
    await publish(desk, None)

    assert [run.workflow_id.split(":")[1] for run in found.recent_runs] == ["2", "3"]
    assert (await desk.fires(), found.timing) == ([600, 3600], "every 1d at 14:00 (Europe/Berlin)")
    assert await desk.schedules.ids() == []


async def test_it_finds_out_by_itself_that_a_version_has_dropped_it(desk):
    await publish(desk, {"every": "10m"})
    (desk.folder / "tally.json").write_text(tally(None))
    await desk.board.catalog.publish(list(Sources.of([desk.folder / "tally.json"]).publications.values()))
    await desk.advance(hours=1)

    assert (await desk.fires(), await desk.schedules.ids()) == ([], [])


async def test_ticks_missed_in_an_outage_become_one(desk):
    await publish(desk, {"every": "10m"})
    await desk.outage(86400 + 60)
    await desk.advance(minutes=10)

    assert await desk.runs() == [(600, 86460, "completed"), (87000, 87000, "completed")]


async def test_its_runs_do_not_overlap_and_at_most_one_is_queued(desk):
    await publish(desk, {"every": "10m"}, (APPROVAL,))
    await desk.advance(minutes=35)
    for _ in range(2):
        running = (await desk.schedules.describe(OWN)).running
        await desk.run(running).send("decision", {"approved": True}, topic="approval")

    assert await desk.runs() == [(600, 600, "completed"), (1200, 2100, "completed")]


async def test_a_pause_outlasts_a_new_version(desk):
    await publish(desk, {"every": "10m"})
    await desk.schedules.pause(OWN)
    await publish(desk, {"every": "5m"})
    await desk.advance(minutes=12)
    await desk.schedules.resume(OWN)
    await desk.advance(minutes=4)

    assert await desk.fires() == [900]


async def test_a_withdrawn_workflow_takes_its_own_schedule_along_and_leaves_others_with_a_problem(desk):
    await publish(desk, {"every": "10m"})
    await desk.schedules.create("extra", "tally", {"every_sec": 60})
    [publication] = [found for found in desk.board.catalog.publications if found.name == "tally"]
    await desk.board.catalog.withdraw(publication)
    await desk.schedules.follow([publication])
    await desk.advance(60)

    [left] = await desk.schedules.list()
    assert (left.name, "no workflow" in left.problem) == ("extra", True)
