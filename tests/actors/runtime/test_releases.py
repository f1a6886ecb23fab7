"""What an operator does to a published workflow: constants and upgrades, `undeploy`, and pausing its triggers."""

import pytest
from support.rig import COUNTER, until

from callboard import InvalidDocument, Refused, WorkflowError

GAUGE = """
    input: {unit: %s, same: 1}
    context: {offset: %d}
    main:
      state_machine:
        initial_state: open
        states: [{name: open}]
        transitions:
          - trigger:
              event_type: read
              action: {emit_event: {reply_to: '{{ event }}', data: '{{ [LIMIT, unit, offset] }}'}}
"""
NOTER = """
    input: {n: 0}
    main: {activity: {type: note, input: {what: '{{ n }}'}}}
"""
ON_JOBS = """metadata: {triggers: [{topic: jobs, match_expression: '{{ event["data"]["n"] > 0 }}'}]}"""


async def test_an_upgrade_changes_constants_and_names_the_defaults_that_it_does_not(rig):
    await rig.start_node()
    await rig.deploy("gauge", GAUGE % ("bar", 0), "metadata: {constants: {LIMIT: 8}}")
    run = await rig.board.start("gauge", {"LIMIT": 99})
    await rig.deploy("gauge", GAUGE % ("psi", 1), "metadata: {constants: {LIMIT: 5}}")
    assert await run.request("read") == [8, "bar", 0]

    report = await rig.board.upgrade("gauge")

    assert (report.upgraded, report.kept_defaults) == ([run.id], ["offset", "unit"])
    assert await run.request("read") == [5, "bar", 0]
    assert (await rig.board.upgrade("gauge")).kept_defaults == []


async def test_constants_reach_every_expression_of_their_workflow_and_no_run_changes_them(rig):
    await rig.start_node()
    body = """
        context: {seen: ['{{ LOW }}']}
        output: '{{ seen + [SIZES] }}'
        main:
          tasks:
            - set: [{_alias: '{{ SIZES }}'}, {_a: '{{ _alias.append(0) }}'}, {_b: '{{ SIZES.append(0) }}'}]
            - loop: {foreach: size, in: '{{ SIZES }}', do: {set: [{seen: '{{ seen + [size + LOW] }}'}]}}
            - wait_for: {event: {topic: jobs, match_expression: '{{ event["data"] == LOW }}'}}
            - {skip_if: '{{ LOW == 10 }}', raise: {}}
            - set: [{'text#jinja': 'low is {{ LOW }}'}, {seen: '{{ seen + [text] }}'}]
    """
    trigger = """{topic: jobs, action: start_or_deliver, workflow_id: 'r{{ event["metadata"]["n"] + LOW }}',
        match_expression: '{{ event["data"] == LOW }}'}"""
    await rig.deploy("sizes", body, f"metadata: {{constants: {{LOW: 10, SIZES: [1, 2]}}, triggers: [{trigger}]}}")

    for n in range(2):
        await rig.board.emit("jobs", "due", 10, metadata={"n": n})
        assert await rig.board.run(f"r{10 + n}").result() == [10, 11, 12, "low is 10", [1, 2]]


@pytest.mark.parametrize(
    "body",
    [
        "main: {set: [{LOW: 1}]}",
        "main: {set: [{'{{ LOW[0] }}': 1}]}",
        "main: {set: [], output: {as: LOW}}",
        "main: {loop: {foreach: LOW, in: [], do: {set: []}}}",
        "input: {LOW: 1}\nmain: {set: []}",
        "context: {LOW: 1}\nmain: {set: []}",
    ],
)
async def test_a_write_to_a_constant_is_refused_on_deploying(rig, body):
    with pytest.raises(InvalidDocument, match=r"w\.yaml:\d+:\d+: .*'LOW' is a constant"):
        await rig.deploy("w", body, "metadata: {constants: {LOW: [0]}}")


async def test_an_upgrade_refuses_a_workflow_whose_runs_it_could_not_move(rig):
    await rig.deploy("plain", NOTER)
    await rig.deploy_code("@workflow\nasync def coded(ctx): ...")

    with pytest.raises(Refused, match="neither a state machine nor a rules engine"):
        await rig.board.upgrade("plain")
    with pytest.raises(Refused, match="is written in Python"):
        await rig.board.upgrade("coded")


async def test_an_undeployed_workflow_starts_no_more_runs_and_finishes_those_that_it_has(rig):
    await rig.start_node()
    await rig.deploy("counter", COUNTER, "metadata: {triggers: [{topic: jobs}]}")
    run = await rig.board.start("counter")

    with pytest.raises(Refused, match="leave the version out"):
        await rig.board.undeploy("1/counter")
    assert (await rig.board.undeploy("counter")).version == "1"

    assert await rig.board.triggers() == []
    with pytest.raises(Refused, match="no workflow 'counter' is published"):
        await rig.board.start("counter")
    await run.send("shut")
    assert await run.result() == []


async def test_paused_triggers_keep_their_events_across_a_crash_and_a_deploy_and_take_each_once(rig):
    node = await rig.start_node()
    await rig.deploy("noter", NOTER, ON_JOBS)
    await rig.board.emit("elsewhere", "due")

    assert await rig.board.pause_triggers("noter") == 1
    for n in (0, 1, 2, 2):
        await rig.board.emit("jobs", "due", {"n": n}, event_id=str(n))
    await node.crash()
    await rig.start_node()
    await rig.deploy("noter", NOTER + "    # Edited.\n", ON_JOBS)
    await rig.board.emit("jobs", "due", {"n": 3})
    with pytest.raises(WorkflowError, match="are paused") as refusal:
        await rig.board.events.request(rig.board.events.from_http("jobs", "due", {}, b'{"n": 9}'))
    assert refusal.value.error_detail == {"code": 503}
    assert [trigger.state for trigger in await rig.board.triggers()] == ["paused"]
    assert await rig.board.list() == []

    assert await rig.board.resume_triggers("noter") == 1
    await rig.board.emit("jobs", "due", {"n": 4})

    await until(lambda: len(rig.calls) == 4)
    assert len(await rig.board.list()) == 4
    assert [letter.event["topic"] async for letter in rig.board.dead_letters] == ["elsewhere"]
    assert await rig.board.resume_triggers("noter") == 0


async def test_the_events_that_a_pause_has_kept_reach_a_run_in_their_order(rig):
    await rig.start_node()
    trigger = "{topic: default, action: start_or_deliver, workflow_id: c}"
    await rig.deploy("counter", COUNTER, f"metadata: {{triggers: [{trigger}]}}")
    await rig.board.pause_triggers("counter")
    for n in range(20):
        await rig.board.emit("default", "add", n)

    await rig.board.resume_triggers("counter")
    await rig.board.emit("default", "shut")

    assert await rig.board.run("c").result() == list(range(20))
