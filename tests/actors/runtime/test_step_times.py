"""What time it is for a step that comes late, and what then counts from that time and what from the clock."""

import asyncio

import pytest
from support.rig import until

from callboard.actors.runtime.protocol.mail import partition_of
from callboard.actors.runtime.protocol.partition_records import load_journal_record
from callboard.bus.broker import Keyspace

HOUR_SEC = 3600
WAIT = "{wait_for: {event: {event_type: go}}}"


async def after_an_outage(rig, body, *events, header=""):
    """The run gets each event in an hour of its own with no node up. Then another hour passes."""
    await rig.deploy("flow", body, header)
    node = await rig.start_node()
    run = await rig.board.start("flow", id="a")
    await node.stop()
    for event_type in events:
        rig.clock.ahead_sec += HOUR_SEC
        run.post(event_type, None, "default", None, None)
        await asyncio.gather(*(mail_sender.drain() for mail_sender in rig.session.mail_senders))
    rig.clock.ahead_sec += HOUR_SEC
    await rig.start_node()
    return run


def hours_ago(rig, time_sec):
    return round((rig.clock.now_us() / 1e6 - time_sec) / HOUR_SEC, 1)


async def is_waiting_for(run, what):
    return any(what in wait.waits_for for wait in (await run.status()).waiting)


async def test_now_is_the_time_of_the_event_and_then_of_each_timer(rig):
    note, nap = "{set: [{_x: '{{ times.append(now().timestamp()) }}'}]}", "{wait_for: {timeout_sec: 720}}"
    main = f"main: {{tasks: [{WAIT}, {note}, {nap}, {note}, {nap}, {note}]}}"
    body = "context: {times: []}\noutput: '{{ times }}'\n" + main

    run = await after_an_outage(rig, body, "go")

    assert [hours_ago(rig, at) for at in await run.result()] == [1, 0.8, 0.6]


async def test_a_repeating_timer_fires_once_for_all_the_rounds_that_it_missed(rig):
    body = """
        context: {rounds: 0}
        main:
          state_machine:
            initial_state: up
            states: [{name: up, timers: [{name: beat, timeout_sec: 600, max_timeout_attempts: 0}]}]
            transitions:
              - trigger: {event_type: sys.timer.beat, action: {set: [{rounds: '{{ rounds + 1 }}'}]}}
              - trigger: {event_type: tell, action: {emit_event: {reply_to: '{{ event }}', data: '{{ rounds }}'}}}
    """
    run = await after_an_outage(rig, body)

    assert await run.request("tell") == 1
    assert hours_ago(rig, (await run.status()).waiting[0].until.timestamp()) == -0.2


async def test_a_loop_that_sleeps_and_calls_does_not_make_up_its_rounds_even_with_events_behind_it(rig):
    poll = "{tasks: [{wait_for: {timeout_sec: 600}}, {activity: {type: note, input: {what: poll}}}]}"
    body = f"main: {{loop: {{in: '{{{{ range(100) }}}}', do: {poll}}}}}"
    run = await after_an_outage(rig, body, "other")

    await until(lambda: has_kept(run, 1))
    await until(lambda: is_waiting_for(run, "a timer"))

    assert rig.calls["poll"] == 1


async def test_a_loop_that_counts_silences_counts_them_all(rig):
    silence = "{wait_for: {event: {}, timeout_sec: 600}}"

    run = await after_an_outage(rig, f"main: {{loop: {{in: [1, 2, 3], do: {silence}}}}}")

    assert (await run.outcome()).failure is None


async def has_kept(run, count):
    return len((await run.status(variables=True)).kept_events) == count


async def test_a_late_step_gives_its_calls_their_whole_time(rig):
    await rig.deploy("child", "main: {activity: {type: note, input: {what: slow}}}")
    rig.gates["slow"] = asyncio.Event()
    policy = "{timeout_sec: 60, schedule_to_close_timeout_sec: 60}"
    child = "{workflow: {ref: child, mode: sync, options: {retry_policy: " + policy + "}}}"
    request = "{request: {target_workflow_id: a, topic: self, timeout_sec: 60}}"
    both = f"{{props: {{execute_mode: parallel}}, tasks: [{child}, {request}]}}"
    run = await after_an_outage(rig, f"main: {{tasks: [{WAIT}, {both}]}}", "go")

    await until(lambda: rig.calls["slow"])

    assert [hours_ago(rig, wait.until.timestamp()) for wait in (await run.status()).waiting] == [0, 0]


NOTIFY_AND_WAIT = f"""
    output: '{{{{ answer is not None }}}}'
    main:
      tasks:
        - {WAIT}
        - activity: {{type: note, input: {{what: mail}}}}
        - {{wait_for: {{event: {{event_type: approve}}, timeout_sec: 1800}}, output: {{as: answer}}}}
"""


async def test_a_timer_after_a_late_call_has_its_whole_time_if_no_event_followed(rig):
    run = await after_an_outage(rig, NOTIFY_AND_WAIT, "go")

    await until(lambda: is_waiting_for(run, "approve"))

    assert hours_ago(rig, (await run.status()).waiting[0].until.timestamp()) == -0.5


async def test_events_that_followed_a_late_call_keep_their_distance_from_it(rig):
    run = await after_an_outage(rig, NOTIFY_AND_WAIT, "go", "approve")

    assert await run.result() is False


async def test_events_wait_for_a_late_call_only_so_long(rig):
    rig.gates["slow"] = asyncio.Event()
    race = "[{activity: {type: note, input: {what: slow}}}, {wait_for: {event: {event_type: stop}}}]"
    body = f"main: {{tasks: [{WAIT}, {{props: {{execute_mode: parallel, join_type: any}}, tasks: {race}}}]}}"
    run = await after_an_outage(rig, body, "go", "stop")
    await until(lambda: rig.calls["slow"])

    rig.clock.ahead_sec += 11
    run.post("other", None, "default", None, None)  # The node's alarm does not notice that the clock has moved.

    assert await run.result() == {}


async def test_a_request_just_after_an_outage_does_not_pass_the_events_of_the_outage(rig):
    trigger = "metadata: {triggers: [{topic: default, action: deliver, workflow_id: a}]}"
    body = f"""
        context: {{at: 0}}
        main:
          tasks:
            - {WAIT}
            - set: [{{at: '{{{{ now().timestamp() }}}}'}}]
            - {{wait_for: {{event: {{event_type: tell}}}}, output: {{as: asked}}}}
            - emit_event: {{reply_to: '{{{{ asked }}}}', data: '{{{{ at }}}}'}}
    """
    await rig.deploy("flow", body, trigger)
    node = await rig.start_node()
    await rig.board.start("flow", id="a")
    await node.stop()
    await rig.board.emit("default", "go")
    rig.clock.ahead_sec += HOUR_SEC
    await rig.connect()  # Another client, whose calls are in no order with that event.
    asking = asyncio.ensure_future(rig.board.run("a").request("tell"))
    await asyncio.sleep(0.01)

    await rig.start_node()

    assert hours_ago(rig, await asking) == 1


POLLER = """
    @workflow
    async def flow(ctx):
        silences = 0
        while await ctx.receive("stop", timeout=1) is None:
            silences += 1
        return silences
"""


@pytest.mark.parametrize("was_parked", [False, True], ids=["an outage", "a parked run"])
async def test_a_run_with_many_silences_to_count_does_not_count_them_all_in_one_record(rig, monkeypatch, was_parked):
    monkeypatch.setattr("callboard.actors.runtime.run.run_actor.TURN_BUDGET", 50)
    monkeypatch.setattr("callboard.actors.runtime.partition.batch._ROOM", 200)
    functions = await rig.deploy_code(POLLER)
    node = await rig.start_node(functions=functions)
    run = await rig.board.start("flow", id="a")
    await node.stop()
    if was_parked:
        node = await rig.start_node()
    rig.clock.ahead_sec += HOUR_SEC
    run.post("stop", None, "default", None, None)
    await asyncio.gather(*(mail_sender.drain() for mail_sender in rig.session.mail_senders))
    if was_parked:
        await run.send("other")
        await node.stop()
    rig.clock.ahead_sec += HOUR_SEC

    await rig.start_node(functions=functions)
    await until(lambda: has_ended(run))

    assert HOUR_SEC <= await run.result() < HOUR_SEC + 60
    records = [load_journal_record(item.data) for item in await rig.items(Keyspace.JOURNAL, str(partition_of("a", 2)))]
    assert max(len(record.touches["a"].entries) for record in records if "a" in record.touches) < 20


async def has_ended(run):
    return (await run.status()).state == "completed"


async def test_events_do_not_wait_for_a_call_that_a_crash_has_failed(rig, monkeypatch):
    monkeypatch.setattr("callboard.actors.runtime.partition.partition.LONGEST_HOLD_US", HOUR_SEC * 10**6)
    rig.gates["card"] = asyncio.Event()
    charge = "{activity: {type: charge, input: {what: card}, options: {async_mode: true}}}"
    await rig.deploy("flow", f"main: {{tasks: [{charge}, {WAIT}]}}")
    node = await rig.start_node()
    run = await rig.board.start("flow", id="a")
    await until(lambda: rig.calls["card"])
    await node.crash()
    run.post("go", None, "default", None, None)
    await asyncio.gather(*(mail_sender.drain() for mail_sender in rig.session.mail_senders))
    rig.clock.ahead_sec += HOUR_SEC

    await rig.start_node()

    assert (await run.outcome()).failure is None
