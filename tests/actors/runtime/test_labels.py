"""Where a run's labels come from, and the filters that depend on what a run does."""

import pytest
from support.rig import EAGER, NEVER, until

from callboard import Refused, WorkflowError

WAITS = "main: {wait_for: {event: {event_type: go}}}"
PUMP = """
    main:
      state_machine:
        initial_state: fine
        states: [{name: fine}, {name: alarm}]
        transitions:
          - {to_state: alarm, trigger: {event_type: high}}
          - {to_state: fine, trigger: {event_type: low}}
          - trigger: {event_type: reading}
"""
PYTHON = """
    from dataclasses import dataclass
    import callboard

    @workflow(labels={"customer": '{{ input["customer"] }}'})
    async def order(ctx, input):
        ctx.label(size=3, source=None)
        await ctx.child(parcel, id="parcel")
        await ctx.receive("go")
        try:
            ctx.label(items=[1])
        except ValueError as error:
            return str(error)

    @workflow
    async def parcel(ctx):
        ctx.label(packed=True)

    @callboard.entity(labels={"kind": "pump"})
    @dataclass
    class pump:
        state: str = "fine"

        @callboard.on("high")
        async def high(self, ctx):
            self.state = "alarm"
            ctx.label(tripped="yes")

        @callboard.on("low")
        async def low(self, ctx):
            self.state = "fine"

        @callboard.on("reading")
        async def reading(self, ctx):
            pass
"""
both_ways = pytest.mark.parametrize("pace", [NEVER, EAGER], ids=["from the journal", "from the store"])


async def labels_by_id(rig, **filters):
    return {run.id: run.labels for run in await rig.board.list(**filters)}


async def test_a_callers_labels_win_over_the_headers_which_read_the_input_and_its_defaults(rig):
    await rig.start_node()
    labels = """{team: a, tier: 2, who: '{{ input["who"] }}', note: '{{ input.get("note") }}'}"""
    await rig.deploy("claim", f"input: {{who: nobody}}\n{WAITS}", f"metadata: {{labels: {labels}}}")
    await rig.board.start("claim", id="plain")
    await rig.board.start("claim", {"who": "acme", "note": True}, id="told", labels={"team": "b", "rush": 1})

    assert await labels_by_id(rig) == {
        "plain": {"team": "a", "tier": "2", "who": "nobody"},
        "told": {"team": "b", "tier": "2", "who": "acme", "note": "true", "rush": "1"},
    }
    assert list(await labels_by_id(rig, labels={"tier": 2, "who": "acme"})) == ["told"]


@both_ways
async def test_a_child_inherits_the_labels_of_that_moment_and_all_survive_a_crash(rig, pace):
    node = await rig.start_node(pace)
    await rig.deploy("kid", WAITS, "metadata: {labels: {role: kid}}")
    tasks = """
        main:
          tasks:
            - activity: {type: builtin.label, input: {phase: one, old: null}}
            - workflow: {ref: {name: kid}, mode: async}
            - activity: {type: builtin.label, input: {phase: two}}
            - wait_for: {event: {event_type: go}}
            - activity: {type: builtin.label, input: {phase: three}}
              output: {as: all}
        output: '{{ all }}'
    """
    await rig.deploy("parent", tasks, "metadata: {labels: {role: parent}}")
    run = await rig.board.start("parent", labels={"old": "x", "site": "north"})
    await until(lambda: labels_by_id(rig, workflow="kid"))
    await node.crash()
    await rig.start_node(pace)

    [inherited] = (await labels_by_id(rig, workflow="kid")).values()
    assert inherited == {"role": "kid", "site": "north", "phase": "one"}
    assert (await run.status()).labels == {"role": "parent", "site": "north", "phase": "two"}
    await run.send("go")
    assert await run.result() == {"role": "parent", "site": "north", "phase": "three"}
    assert list(await labels_by_id(rig, labels={"phase": "three"}, state="completed")) == [run.id]
    assert await labels_by_id(rig, labels={"phase": "two"}) == {}


@both_ways
async def test_python_code_labels_its_run_and_a_replay_gives_the_same(rig, pace):
    functions = await rig.deploy_code(PYTHON)
    node = await rig.start_node(pace, functions=functions)
    order = await rig.board.start("order", {"customer": "acme"}, id="order", labels={"source": "web"})
    pump = await rig.board.start("pump", id="pump")
    await pump.send("high")
    await until(lambda: labels_by_id(rig, state="completed"))
    await node.crash()
    await rig.start_node(pace, functions=functions)
    await order.send("go")
    await pump.send("reading")

    assert await order.result() == "the label 'items' must be text, a number or a boolean, not [1]"
    assert await labels_by_id(rig) == {
        "order": {"customer": "acme", "size": "3"},
        "parcel": {"customer": "acme", "size": "3", "packed": "true"},
        "pump": {"kind": "pump", "tripped": "yes"},
    }


async def test_a_triggers_labels_read_the_event_and_one_that_fails_makes_a_dead_letter(rig):
    await rig.start_node()
    trigger = """{topic: t, workflow_id: '{{ event["event_type"] }}', labels: {site: '{{ event["data"]["site"] }}'}}"""
    await rig.deploy("w", WAITS, f"metadata: {{labels: {{site: none, team: a}}, triggers: [{trigger}]}}")
    await rig.board.emit("t", "good", {"site": "north"})
    await rig.board.emit("t", "bad", {"site": ["north"]})

    assert await labels_by_id(rig) == {"good": {"site": "north", "team": "a"}}
    [letter] = [letter async for letter in rig.board.dead_letters]
    assert "the label 'site' must be text" in letter.reason


async def test_labels_that_cannot_be_are_refused_with_the_cause(rig):
    await rig.start_node()
    await rig.deploy("w", WAITS, """metadata: {labels: {who: '{{ input["who"] }}'}}""")
    await rig.deploy("sets", "main: {activity: {type: builtin.label, input: {a: [1]}}}")
    for values, labels, cause in (
        ({}, {}, "the labels of 'w' failed on this input with KeyError"),
        ({"who": "x" * 257}, {}, "the label 'who' is over the limit of 256"),
        ({"who": "x"}, {"a=b": "c"}, "'a=b' cannot be the name of a label"),
        ({"who": "x"}, {"a": "\ud800"}, "not valid Unicode"),
        ({"who": "x"}, {f"k{n}": n for n in range(32)}, "over the limit of 32 labels"),
    ):
        with pytest.raises(Refused, match=cause):
            await rig.board.start("w", values, labels=labels)
    assert await rig.board.list() == []
    with pytest.raises(WorkflowError, match="the label 'a' must be text"):
        await rig.board.execute("sets")
    with pytest.raises(Refused, match="cannot be None"):
        await rig.board.list(labels={"who": None})
    with pytest.raises(Refused, match="in the labels of 'w': 'a b' cannot be the name"):
        await rig.deploy_code("@workflow(labels={'a b': 1})\nasync def w(ctx): ...")


@pytest.mark.parametrize("written", ["[a, b]", "{a: {b: c}, team: x}", "{a: '{{ 1 + }}', team: x}"])
async def test_a_document_with_its_own_use_for_the_key_labels_still_runs(rig, written):
    await rig.start_node()
    await rig.deploy("w", WAITS, f"metadata: {{labels: {written}}}")

    assert (await (await rig.board.start("w")).status()).labels == ({"team": "x"} if "team" in written else {})
    [warning] = rig.board.definitions.known[0].document.warnings
    assert "so runs do not get it as a label" in warning.message


@both_ways
@pytest.mark.parametrize("language", ["wfspec", "python"])
async def test_the_time_in_a_state_counts_from_entering_it_whatever_events_came_since(rig, pace, language):
    functions = await rig.deploy_code(PYTHON) if language == "python" else await rig.deploy("pump", PUMP)
    node = await rig.start_node(pace, functions=functions)
    steady, flapping = [await rig.board.start("pump", id=name) for name in ("steady", "flapping")]
    for run in (steady, flapping):
        await run.send("high")
    await node.crash()
    rig.clock.ahead_sec += 3600
    await rig.start_node(pace, functions=functions)
    for run, event_type in ((steady, "reading"), (steady, "high"), (flapping, "low"), (flapping, "high")):
        await run.send(event_type)

    assert list(await labels_by_id(rig, in_state="alarm", in_state_over=3000)) == ["steady"]
    assert await labels_by_id(rig, waiting_over=3000) == {}
    await steady.pause()
    assert list(await labels_by_id(rig, in_state_over=3000)) == ["steady"]


async def test_a_run_is_failing_from_its_activitys_second_failure_until_that_is_over(rig):
    await rig.start_node()
    options = "{retry_policy: {max_attempts: 3, initial_interval_sec: 100, backoff_coefficient: 1}}"
    await rig.deploy("w", f"main: {{activity: {{type: note, input: {{what: [unhashable]}}, options: {options}}}}}")
    run = await rig.board.start("w")

    async def is_before(attempt):
        return any(wait.attempt == attempt and wait.next_try for wait in (await run.status()).waiting)

    for attempt, expected in ((2, []), (3, [run.id])):
        await until(lambda attempt=attempt: is_before(attempt))
        assert list(await labels_by_id(rig, failing=True)) == expected
        rig.clock.ahead_sec += 101
    await run.outcome()
    assert await labels_by_id(rig, failing=True, state="failed") == {}
