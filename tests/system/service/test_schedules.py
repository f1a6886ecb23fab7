"""Schedules on real nodes, and the `schedule` verbs."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

JOB = """
header:
  schema_version: 2.0.0
  workflow_name: job
  metadata: {schedules: {nightly: {cron: ['0 3 1 1 *'], timezone: Asia/Tokyo, input: {size: 1}}}}
input: {size: 0}
main: {set: []}
output: '{{ size }}'
"""


def test_the_verbs_take_a_schedule_from_creation_to_deletion(cli, serve):
    node = serve(cli.write("job.yaml", JOB))
    given = ("--cron", "0 9 1 1 *", "--cron", "0 9 1 7 *", "--tz", "Europe/Oslo", "--jitter", "1m30s")
    values = cli.write("input.yaml", "size: 4")

    created = node("schedule", "create", "ops/a", "job@1", *given, "--paused", "--input-file", values)
    assert created.output == {"schedule_id": "ops/a", "action": "created"}
    assert node("schedule", "create", "job", "--declared", "nightly").output["schedule_id"] == "default/job.nightly"
    assert node("result", node("schedule", "trigger", "ops/a").output["workflow_id"]).output == 4
    described = node("schedule", "describe", "ops/a").output
    assert (described["wfspec_version"], described["paused"], len(described["recent_runs"])) == ("1", True, 1)
    assert (described["spec"]["cron"], described["spec"]["jitter_sec"]) == (["0 9 1 1 *", "0 9 1 7 *"], 90)

    node("schedule", "update", "ops/a", "job", "--every", "200d", "--catchup", "2d", "--overlap", "buffer_all")
    node.restart()
    node("schedule", "resume", "ops/a", "--note", "again")
    [listed] = node("schedule", "list", "ops").output
    assert listed["spec"] == {
        "cron": None,
        "every_sec": 200 * 86400,
        "timezone": "UTC",
        "jitter_sec": None,
        "overlap": "buffer_all",
        "catchup_window_sec": 2 * 86400,
        "paused": False,
        "note": "again",
    }
    assert [found["key"] for found in node("schedule", "declared", "job").output["schedules"]] == ["nightly"]
    assert [run["workflow"] for run in node("list").output] == ["job"]
    assert node("schedule", "delete", "ops/a", "--force").output == {"schedule_id": "ops/a", "done": True}
    assert "no schedule 'ops/a'" in node("schedule", "pause", "ops/a").refusal
    assert "either --cron or --every" in node("schedule", "create", "ops/a", "job").refusal
    assert "whole number" in node("schedule", "create", "ops/a", "job", "--every", "500ms").refusal


async def test_delete_asks_first(cli, serve):
    node = serve(cli.write("job.yaml", JOB))
    board = await node.board()
    await board.schedules.create("a", "job", {"every_sec": 10**8})

    for reply, code, left in (("", 2, 1), ("n\n", 2, 1), ("y\n", 0, 0)):
        command = [sys.executable, "-m", "callboard", "schedule", "delete", "a"]
        done = subprocess.run([*command, "--nats", node.url], input=reply, text=True, capture_output=True)  # noqa: ASYNC221
        assert (done.returncode, len(await board.schedules.ids())) == (code, left), done.stderr
        assert "Delete the schedule a?" in done.stderr
    assert json.loads(done.stdout)["done"]


async def test_each_tick_fires_once_with_two_nodes_and_a_kill_between_them(cli, serve, nats_server, until):
    server, job = nats_server(), cli.write("job.yaml", JOB)
    doomed, survivor = serve(job, on=server), serve(job, on=server)
    board = await survivor.board()
    names = [f"s{number}" for number in range(8)]  # Which puts some in every partition.

    async def both_have_partitions():
        return sum(bool(member.partitions) for member in await board.nodes()) == 2

    async def have_fired_since(moment):
        found = await board.schedules.list()
        return all(sum(run.scheduled_at > moment for run in each.recent_runs) >= 2 for each in found)

    await until(both_have_partitions)
    for name in names:
        await board.schedules.create(name, "job", {"every_sec": 1, "overlap": "allow_all"})
    created_at = datetime.now(UTC)
    await until(lambda: have_fired_since(created_at))
    doomed.kill()
    killed_at = datetime.now(UTC)
    await until(lambda: have_fired_since(killed_at))
    for name in names:
        await board.schedules.pause(name)

    async def all_runs_are_over():
        fires = sum(found.fire_count for found in await board.schedules.list())
        return len(await board.list(state="completed")) == fires

    await until(all_runs_are_over)
    run_ids = [run.id for run in await board.list()]
    for found in await board.schedules.list():
        prefix = f"job:1:default:schedule-{found.schedule_id}-"
        times = [run_id.removeprefix(prefix) for run_id in run_ids if run_id.startswith(prefix)]
        ticks = sorted(int(datetime.fromisoformat(time).timestamp()) for time in times)
        assert ticks == list(range(ticks[0], ticks[0] + found.fire_count))
        assert ticks[0] < killed_at.timestamp() < ticks[-1]
        assert found.recent_misses == []  # A second start of a tick would be refused, and show here.


async def test_a_steps_workflows_schedule_is_live_from_deploy_or_serve_and_not_from_run(cli, serve, until):
    def steps(name):
        match = {"type": "matcher", "properties": {"left": [], "right": [], "matchOn": ["k"]}}
        definition = {"actions": [match], "schedule": {"every": "6h"}}
        return cli.write(f"{name}.json", json.dumps({"name": name, "definition": definition}))

    node = serve(steps("served"))
    board = await node.board()
    [first] = await until(board.schedules.list)
    node.stop()
    assert cli("run", steps("tried"), "--data", node.data).code == 0
    node.start()
    assert node("deploy", steps("deployed")).code == 0
    board = await node.board()

    async def has_two():
        return len(await board.schedules.ids()) >= 2

    await until(has_two)
    assert await board.schedules.ids() == ["default/deployed@own", "default/served@own"]
    assert (await board.schedules.describe("served@own")).next_fire_times == first.next_fire_times


async def test_deploy_needs_no_node_and_the_schedule_counts_from_then(cli, serve, nats_server, until):
    server, job = nats_server(), cli.write("job.yaml", JOB)
    node = serve(job, on=server)
    node.stop()
    definition = {"actions": [{"type": "PbotApproval", "properties": {"comment": "?"}}], "schedule": {"every": "6h"}}
    assert node("deploy", cli.write("late.json", json.dumps({"name": "late", "definition": definition}))).code == 0
    deployed_by = datetime.now(UTC)
    node.start()

    [found] = await until((await node.board()).schedules.list)
    assert found.next_fire_times[0] < deployed_by + timedelta(hours=6)
