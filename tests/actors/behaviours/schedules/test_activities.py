import json

import pytest

from callboard import WorkflowError

NAMED = {"namespace": "ops", "name": "sweep"}
WHOLE = NAMED | {"wfspec_name": "job", "spec": {"every_sec": 60}}
CREATING = """
main:
  tasks:
    - activity:
        type: builtin.schedule.create
        input: {namespace: ops, name: tick, wfspec_name: beat, spec: {every_sec: 60}, input_data: {to: boss}}
"""


async def call(desk, verb, given):
    main = {"activity": {"type": f"builtin.schedule.{verb}", "input": "{{ given }}"}, "output": {"as": "result"}}
    header = {"schema_version": "2.0.0", "workflow_name": "caller"}
    await desk.publish(json.dumps({"header": header, "input": {"given": None}, "main": main, "output": "{{ result }}"}))
    return await (await desk.start("caller", {"given": given})).result()


async def test_a_workflow_manages_a_schedule_from_creation_to_deletion(desk):
    done = {"schedule_id": "ops/sweep", "done": True}
    assert await call(desk, "create", WHOLE) == {"schedule_id": "ops/sweep", "action": "created"}
    assert await call(desk, "pause", NAMED | {"note": "later"}) == done
    assert await call(desk, "update", WHOLE | {"wfspec_version": 1, "input_data": {"takes": 0}}) == {
        "schedule_id": "ops/sweep"
    }
    assert await call(desk, "trigger", NAMED) == done
    assert await call(desk, "unpause", NAMED | {"note": "back"}) == done
    described = await call(desk, "describe", NAMED)
    listed = await call(desk, "list", {"namespace": "ops"})
    assert await call(desk, "delete", NAMED) == done

    assert described == {
        **NAMED,
        "schedule_id": "ops/sweep",
        "wfspec_name": "job",
        "wfspec_version": "1",
        "owner": "default",
        "paused": False,
        "note": "back",
        "declared": None,
        "input_data": {"takes": 0},
        "spec": {
            "cron": None,
            "every_sec": 60,
            "timezone": "UTC",
            "jitter_sec": None,
            "overlap": "skip",
            "catchup_window_sec": 300,
            "paused": False,
            "note": "back",
        },
        "next_fire_times": [f"2031-03-03T12:0{minute}:00+00:00" for minute in range(1, 6)],
        "recent_runs": [
            {
                "workflow_id": "job:1:default:schedule-ops/sweep-2031-03-03T12:00:00Z",
                "scheduled_at": "2031-03-03T12:00:00+00:00",
                "started_at": "2031-03-03T12:00:00.250000+00:00",
            }
        ],
    }
    del described["input_data"], described["recent_runs"]
    assert listed == {"schedules": [described]}
    assert await call(desk, "list", {}) == {"schedules": []}


async def test_list_keeps_to_its_namespace_and_to_max_results(desk):
    for schedule_id in ("ops/c", "ops/a", "ops2/a", "ops/b"):
        await desk.schedules.create(schedule_id, "job", {"every_sec": 60})

    listed = await call(desk, "list", {"namespace": "ops", "max_results": 2})
    assert [found["schedule_id"] for found in listed["schedules"]] == ["ops/a", "ops/b"]


async def test_a_declared_schedule_needs_only_its_key(desk):
    await desk.publish("""
header: {schema_version: 2.0.0, workflow_name: mail, metadata: {schedules: {hourly: {every_sec: 3600}}}}
main: {set: []}
""")
    template = {"workflow_name": "mail", "key": "hourly", "description": None, "spec": {"every_sec": 3600}}

    assert await call(desk, "list_declared", {"wfspec_name": "mail"}) == {
        "wfspec_name": "mail",
        "version": "1",
        "namespace": "default",
        "schedules": [{"wfspec_name": "mail", **template, "input_data": {}}],
    }
    created = await call(desk, "create", {"wfspec_name": "mail", "declared": "hourly"})
    assert created["schedule_id"] == "default/mail.hourly"


@pytest.mark.parametrize(
    ("verb", "given", "words"),
    [
        ("create", WHOLE | {"if_exists": "fail"}, "exists"),
        ("create", WHOLE | {"spec": None}, "'spec' is required"),
        ("create", WHOLE | {"spec": {"every_sec": 0}}, "every_sec"),
        ("create", WHOLE | {"wfspec_name": "absent"}, "no workflow"),
        ("create", WHOLE | {"name": "a/b"}, "not a schedule's id"),
        ("describe", NAMED | {"name": "absent"}, "no schedule 'ops/absent'"),
        ("delete", {"name": "sweep"}, "'namespace' is required"),
        ("list", {"max_results": 1001}, "max_results"),
    ],
)
async def test_every_refusal_is_a_workflow_runtime_error_and_is_not_retried(desk, verb, given, words):
    await desk.schedules.create("ops/sweep", "job", {"every_sec": 60})
    before = desk.now
    with pytest.raises(WorkflowError, match=words) as caught:
        await call(desk, verb, given)

    assert (caught.value.error_type, desk.now) == ("WorkflowRuntimeError", before)


def run_with_a_beat(cli, waiting):
    beat = "input: {to: null}\nmain: {emit_event: {target_workflow_id: '{{ to }}', event_type: beat}}"
    beat = cli.workflow(beat if "beat" in waiting else "main: {set: []}", "beat")
    flow = cli.workflow(f"{CREATING}    - {waiting}\noutput: done")
    return cli("run", flow, "--with", beat, "--id", "boss", "--skip-time")


def test_under_skip_time_a_run_gets_what_a_scheduled_run_sends_it_and_ends(cli):
    assert run_with_a_beat(cli, "wait_for: {event: {event_type: beat}}").output == "done"


def test_under_skip_time_a_schedule_does_not_hide_that_the_run_can_never_end(cli):
    stuck = run_with_a_beat(cli, "wait_for: {event: {event_type: never}}")
    assert stuck.code == 3
    assert "the run waits for what nothing here can send" in stuck.err
