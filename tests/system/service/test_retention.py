import asyncio
import os
import re

import pytest

import callboard
from callboard.actors.runtime.protocol.clock import SkippingClock
from callboard.actors.runtime.protocol.partition_records import load_timer_page
from callboard.actors.runtime.protocol.settings import Pace, Settings
from callboard.bus.broker import Keyspace
from callboard.host.hosting import hosting
from callboard.sources.files import Sources

FLOWS = {
    "short": "main: {set: []}",
    "sleeper": "main: {wait_for: {event: {}, timeout_sec: 31536000}, output: {as: got}}",
    "failing": "main: {tasks: [{wait_for: {event: {}}}, {raise: {}}]}",
    "parent": """
        main:
          tasks:
            - workflow: {ref: short, mode: sync}
            - workflow: {ref: sleeper, mode: async}
            - props: {execute_mode: parallel, join_type: any}
              tasks: [{workflow: {ref: sleeper, mode: sync}}, {wait_for: {event: {}}}]
        """,
}
TRIGGERED = """
header:
  schema_version: 2.0.0
  workflow_name: triggered
  metadata:
    triggers:
      - {topic: jobs, limit: {key: '{{ event["data"] % 3 }}', running: 1}}
      - {topic: early, action: deliver, workflow_id: 'late-{{ event["data"] }}', hold_sec: 86400}
      - {topic: stray, action: deliver, workflow_id: 'never-{{ event["data"] }}', hold_sec: 0.1}
main: {wait_for: {timeout_sec: 0.01}}
"""
COUNTER = """
context: {count: 0}
main:
  state_machine:
    initial_state: counting
    states: [{name: counting, timeout_sec: 31536000}]
    transitions: [{to_state: counting, trigger: {event_type: tick, action: {set: [{count: '{{ count + 1 }}'}]}}}]
"""
_FIXED_STATE = re.compile(
    r"\$KV\.callboard_meta\.partition\.\d+|callboard\.(journal|ledger\.live|ledger\.places|log\.pages)\.\d+"
    r"|\$KV\.callboard_state\.dead-letters\..+"
)
"""A partition always keeps its checkpoint, and the last item of its journal, index, directory, log and dead letters."""
_FIXED_BYTES = 16 * 1024
_RECORD_BYTES = 30


async def stored(client):
    """The number of messages on each subject but the partitions' own, and the bytes of all streams."""
    jetstream, subjects, size = client.jetstream(), {}, 0
    for stream in await jetstream.streams_info():
        if stream.config.name == "callboard_roll":  # It keeps the last minute.
            continue
        state = (await jetstream.stream_info(stream.config.name, subjects_filter=">")).state
        subjects |= {name: count for name, count in (state.subjects or {}).items() if not _FIXED_STATE.fullmatch(name)}
        size += state.bytes
        for name in [name for name in subjects if ".reserve." in name]:  # Filler, which keeps room for a full disk.
            del subjects[name]
            size -= _RECORD_BYTES + len(name) + len((await jetstream.get_last_msg(stream.config.name, name)).data)
    return subjects, size


async def is_forgotten(board, run_id):
    try:
        await board.run(run_id).status()
    except callboard.NoSuchRun:
        return True
    return False


@pytest.mark.parametrize("is_killed", [False, True], ids=["one node", "killed midway"])
async def test_the_store_returns_to_where_it_began_once_retention_has_passed(cli, serve, until, nats_server, is_killed):
    files = [cli.workflow(body, name) for name, body in FLOWS.items()]
    node = serve(*files, cli.write("t.yaml", TRIGGERED), "--keep-finished", "1s", "--partitions", 2, on=nats_server())
    board, client = await node.board(), await node.nats()
    subjects_before, bytes_before = await stored(client)
    subjects_before |= {
        "callboard.mail.0": 1,
        "callboard.mail.1": 1,
        "callboard.events.jobs.job": 1,
    }  # The newest stay.
    large = os.urandom(3 * 1024 * 1024)

    runs = [await board.start(name, id=f"{name}-{n}") for name in FLOWS for n in range(20)]
    runs.append(await board.start("sleeper", {"blob": large}, id="large"))
    for n in range(20):
        await client.jetstream().publish("callboard.events.jobs.job", str(n).encode())
        await board.emit("early", "note", n)
        await board.emit("stray", "note", n)
    await board.list()
    await board.run("large").send("ignored", large, topic="other")
    await board.list()
    subjects, _ = await stored(client)
    assert any(".timers." in name for name in subjects)
    assert any(name.startswith("$O.") for name in subjects)
    if is_killed:
        node.restart()
    for n in range(20):
        await board.execute("short", id=f"late-{n}")
    await asyncio.gather(*(run.send("end") for run in runs if not run.id.startswith("short")))

    async def all_strays_are_dead():
        return len([letter async for letter in board.dead_letters]) == 20

    await until(all_strays_are_dead)
    await board.dead_letters.purge()

    async def no_run_is_left():
        return not await board.list()

    await until(no_run_is_left)  # From here on nothing is asked of the node, which tidies up once it is idle.

    async def is_back():
        # A node waits a day before it removes a large value that a kill has orphaned. The successor may orphan one too,
        # by removing its item before it has learnt what that points to.
        if is_killed:
            await board.store.sweep(0)
        subjects, size = await stored(client)
        return subjects == subjects_before and size < bytes_before + _FIXED_BYTES

    await until(is_back)
    assert await board.list() == []
    assert await is_forgotten(board, "large")
    again = await board.start("sleeper", id="failing-0")
    assert [item.kind async for item in again.history()] == ["started", "task_started"]


async def test_an_id_is_in_use_until_retention_has_passed(cli, serve, until):
    node = serve(cli.workflow(FLOWS["short"]))
    assert node("run", "flow", "--id", "once").output == {}
    assert "exists" in node("start", "flow", "--id", "once").refusal

    node.restart("--keep-finished", "0")
    board = await node.board()
    await until(lambda: is_forgotten(board, "once"))

    assert "no run 'once'" in node("result", "once").refusal
    assert node("start", "flow", "--id", "once").out == "once\n"


async def test_a_live_monitor_s_old_history_is_trimmed_and_it_still_recovers(cli, serve, until, nats_server):
    node = serve(cli.workflow(COUNTER), "--keep-finished", "1s", "--partitions", 1, on=nats_server())
    board = await node.board()
    run, ticks = await board.start("flow", id="m"), 0

    async def is_trimmed():
        nonlocal ticks
        await asyncio.gather(*(run.send("tick", "x" * 200) for _ in range(20)))
        ticks += 20
        await board.list()
        return "history_trimmed" in [item.kind async for item in run.history()]

    await until(is_trimmed)
    before = await run.status(variables=True)
    node.restart()

    assert await run.status(variables=True) == before
    await run.send("tick")
    assert (await run.status(variables=True)).variables == {"count": ticks + 1}
    assert 0 < sum([item.kind == "event_received" async for item in run.history()]) <= ticks


async def test_weeding_the_timers_of_ended_runs_spares_those_of_the_living(cli, until):
    sources = Sources.of([cli.folder / cli.workflow(FLOWS["sleeper"] + "\noutput: '{{ got }}'")])
    settings = Settings(partitions=1, stop_grace_sec=None, pace=Pace(interval_sec=0.02, idle_sec=0))
    async with hosting(sources, SkippingClock(), settings) as hosted:
        board = hosted.board

        async def timers_filed():
            pages = hosted.node.store.scan(Keyspace.LEDGER, "timers")
            return [run_id async for _, page in pages for run_id in load_timer_page(page.data).timers]

        async def only_the_living_have_timers():
            return sorted(await timers_filed()) == sorted(run.id for run in runs[:5])

        runs = [await board.start("flow") for _ in range(20)]
        await board.list()
        for run in runs:  # Each files its timer again.
            await run.pause()
            await run.resume()
        await board.list()
        assert len(await timers_filed()) >= 40
        await asyncio.gather(*(run.send("end") for run in runs[5:]))
        await until(only_the_living_have_timers)

        assert await asyncio.gather(*(run.result() for run in runs[:5])) == [None] * 5
