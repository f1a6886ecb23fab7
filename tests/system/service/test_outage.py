"""After an outage, events and timers take effect in the order in which they really happened."""

import asyncio
import time

import pytest
from support.outsider import ECHO, Outsider, triggered

DEADLINE_SEC = 4
TO_ITS_RUN = """action: deliver, workflow_id: '{{ event["data"] }}'"""
TRIGGERS = f"{{topic: in, {TO_ITS_RUN}}}", f"{{stream: OWN, as: {{topic: in, event_type: sign}}, {TO_ITS_RUN}}}"

APPROVAL = """
    input: {until: 0}
    output: '{{ verdict }}'
    main:
      wait_for: {event: {topic: in}, timeout_sec: '{{ until - now().timestamp() }}'}
      output: {data: '{{ "approved" if _ else "expired" }}', as: verdict}
"""
MONITOR = """
    input: {until: 0}
    context: {readings: 0}
    output: '{{ [end, readings] }}'
    main:
      state_machine:
        event_source_topic: in
        initial_state: watching
        states:
          - {name: watching, timeout_sec: '{{ 3600 if readings else max(until - now().timestamp(), 0.001) }}'}
          - {name: alarm, is_terminal: true}
          - {name: retired, is_terminal: true}
        transitions:
          - {to_state: watching, trigger: {event_type: sign, action: {set: [{readings: '{{ readings + 1 }}'}]}}}
          - {to_state: alarm, trigger: {event_type: sys.timer}}
          - {to_state: retired, trigger: {event_type: retire}}
      output: {as: end}
"""


def ways_of_sending(script, board):
    """Each returns once the event is stored, which needs no node."""

    async def by_client(run_id):
        board.run(run_id).post("sign", run_id, "in", None, None)
        await board.session.drain()

    return {
        "trigger": lambda run_id: script.publish("in.sign", run_id),
        "own stream": lambda run_id: script.store("own", run_id),
        "target": lambda run_id: script.publish("in.sign", run_id, target=run_id),
        "emit": lambda run_id: board.emit("in", "sign", run_id),
        "client": by_client,
    }


async def outlast(deadline):
    if time.time() > deadline:
        pytest.skip("this machine is too busy to send before the deadline")
    await asyncio.sleep(deadline + 0.1 - time.time())


async def opened(cli, serve, server, *flags):
    node = serve(*flags, on=server)
    script, board = await Outsider.of(node), await node.board()
    await script.js.add_stream(name="OWN", subjects=["own"])
    await board.deploy(
        cli.folder / triggered(cli, "approval", APPROVAL, *TRIGGERS), cli.folder / triggered(cli, "monitor", MONITOR)
    )
    return node, script, board


@pytest.mark.parametrize("ending", ["kill", "stop"])
async def test_what_was_sent_before_a_deadline_wins_and_what_was_sent_after_it_loses(cli, serve, nats_server, ending):
    node, script, board = await opened(cli, serve, nats_server())
    ways, until = ways_of_sending(script, board), time.time() + DEADLINE_SEC
    pairs = [(first, second) for first in (*ways, None) for second in (*ways, None)]
    runs = {
        (workflow, *pair): await board.start(workflow, {"until": until}, id=f"{workflow} {pair}")
        for workflow in ("approval", "monitor")
        for pair in pairs
    }
    getattr(node, ending)()

    for (_, in_time, _), run in runs.items():
        if in_time:
            await ways[in_time](run.id)
    await outlast(until)
    for (_, _, late), run in runs.items():
        if late:
            await ways[late](run.id)
    node.start()

    verdicts = {pair: await runs["approval", *pair].result() for pair in pairs}
    assert verdicts == {(in_time, late): "approved" if in_time else "expired" for in_time, late in pairs}
    assert [await runs["monitor", None, late].result() for late in (*ways, None)] == [["alarm", 0]] * 6
    for pair in pairs[:-6]:
        await runs["monitor", *pair].send("retire", topic="in")
    assert {pair: (await runs["monitor", *pair].result())[0] for pair in pairs[:-6]} == dict.fromkeys(
        pairs[:-6], "retired"
    )


async def test_readings_behind_a_long_backlog_still_come_before_the_alarms(cli, serve, nats_server):
    node, script, board = await opened(cli, serve, nats_server())
    await board.deploy(cli.folder / triggered(cli, "echo", ECHO, "{topic: noise, match_expression: '{{ False }}'}"))
    until = time.time() + DEADLINE_SEC
    for run_id in ("heard", "silent"):
        await board.start("monitor", {"until": until}, id=run_id)
    node.kill()
    await script.flood("noise.made", [None] * 20_000)
    await script.publish("in.sign", "heard")
    await outlast(until)
    node.start()

    assert await board.run("silent").result() == ["alarm", 0]
    await board.run("heard").send("retire", topic="in")
    assert await board.run("heard").result() == ["retired", 1]


async def test_timers_wait_for_a_trigger_that_is_stuck_but_only_for_the_grace(cli, serve, nats_server):
    node = serve(triggered(cli, "approval", APPROVAL), on=nats_server())
    script, board = await Outsider.of(node), await node.board()
    await script.js.add_stream(name="OWN", subjects=["own"], max_consumers=1)
    await script.js.add_consumer("OWN", durable_name="takes_the_only_place")
    await board.deploy(cli.folder / triggered(cli, "echo", ECHO, TRIGGERS[1]))
    await script.store("own", "nobody")
    run = await board.start("approval", {"until": time.time() + 0.1})

    with pytest.raises(TimeoutError):
        await run.result(timeout=1)
    node.restart("--timer-grace", "0.5")

    assert await run.result(timeout=60) == "expired"
