"""`backup` and `restore` on real servers."""

import asyncio
import json
import sqlite3

import pytest
from support.nodes import Node

MONITOR = """
    header:
      schema_version: 2.0.0
      workflow_name: monitor
      metadata:
        triggers:
          - {topic: default, event_type: add, action: start_or_deliver, workflow_id: 'm{{ event["data"][0] }}'}
          - stream: THEIRS
            subject: theirs
            as: {event_type: add}
            action: start_or_deliver
            workflow_id: 'm{{ event["data"][0] }}'
    context: {seen: []}
    main:
      state_machine:
        initial_state: open
        states: [{name: open}]
        transitions:
          - trigger: {event_type: add, action: {set: [{_x: '{{ seen.append(event["data"][1]) }}'}]}}
          - trigger: {event_type: tell, action: {emit_event: {reply_to: '{{ event }}', data: '{{ seen }}'}}}
"""
TOPIC_MONITOR = MONITOR[: MONITOR.index("          - stream")] + MONITOR[MONITOR.index("    context") :]
JOB = """
    input: {n: 0}
    output: '{{ [kept, echoed] }}'
    main:
      tasks:
        - activity: {type: builtin.state.set_state, input: {namespace: jobs, key: 'k{{ n }}', value: '{{ n }}'}}
        - activity: {type: builtin.delay, input: {duration: 0.2}}
        - workflow: {ref: echo, mode: sync, input: {n: '{{ n }}'}}
          output: {as: echoed}
        - activity: {type: builtin.state.get_state, input: {namespace: jobs, key: 'k{{ n }}'}}
          output: {as: kept}
"""
ECHO = "input: {n: 0}\noutput: '{{ n }}'\nmain: {set: []}"
SLEEPER = "input: {load: ''}\noutput: '{{ len(load) }}'\nmain: {wait_for: {event: {}, timeout_sec: 86400}}"


@pytest.fixture
def elsewhere(cli, serve):
    """A node's handle on a data folder that nothing has used."""
    return Node(cli, serve.cleanup, (), None, cli.folder / "restored")


async def finished(command):
    await asyncio.to_thread(command.process.wait)
    return command


@pytest.mark.parametrize("partitions", [None, 7])
async def test_a_backup_taken_under_load_restores_and_every_run_in_it_finishes(
    cli, serve, elsewhere, until, partitions
):
    flows = cli.workflow(JOB, "job"), cli.workflow(ECHO, "echo"), cli.workflow(SLEEPER, "sleeper")
    node = serve(*flows, cli.write("monitor.yaml", TOPIC_MONITOR), "--workers", 2)
    board, stream = await node.board(), (await node.nats()).jetstream()
    await board.start("sleeper", {"load": "x" * 3_000_000}, id="sleeper")
    started, published = [], [0] * 4

    async def start_jobs(first):
        for n in range(first, 10**6, 8):
            run = await board.start("job", {"n": n}, id=f"job-{n}")
            started.append(n)
            await run.result()

    async def publish(key):
        while True:
            await stream.publish("callboard.events.default.add", json.dumps([key, published[key]]).encode())
            published[key] += 1
            await asyncio.sleep(0.002)

    load = asyncio.gather(*map(start_jobs, range(8)), *map(publish, range(4)))
    await until(lambda: len(started) > 100)
    were_started, were_published = started.copy(), published.copy()
    assert (await finished(node.begin("backup", "copy"))).output["runs"] > 100
    await until(lambda: len(started) > len(were_started) + 20)
    load.cancel()
    await asyncio.gather(load, return_exceptions=True)
    node.kill()

    options = ("--partitions", partitions) if partitions else ()
    assert elsewhere("restore", "copy", *options).output["partitions"] == (partitions or 4)
    board = await elsewhere.start().board()

    jobs = {run.id for run in await board.list(workflow="job")}
    assert jobs >= {f"job-{n}" for n in were_started}
    for run_id in jobs:
        assert await board.run(run_id).result() == [int(run_id.removeprefix("job-"))] * 2
    stream = (await elsewhere.nats()).jetstream()
    for key, count in enumerate(were_published):
        await stream.publish("callboard.events.default.add", json.dumps([key, "after"]).encode())

        async def whole(key=key):
            return seen if (seen := await board.run(f"m{key}").request("tell"))[-1] == "after" else None

        seen = await until(whole)
        assert len(seen) > count
        assert seen[:-1] == list(range(len(seen) - 1))
    assert (await board.run("sleeper").status()).waiting[0].until is not None
    await board.run("sleeper").send("wake")
    assert await board.run("sleeper").result() == 3_000_000
    assert (cli.folder / "copy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("letter", "partitions"), [("m", 1), ("s", 3)], ids=["merged with ours", "read elsewhere"])
async def test_trigger_cursors_and_unrouted_events_come_along_under_another_prefix(
    cli, serve, nats_server, until, letter, partitions
):
    node = serve(on=nats_server())
    stream = (await node.nats()).jetstream()
    await stream.add_stream(name="THEIRS", subjects=["theirs"])
    monitor = f"'{letter}{{{{".join(MONITOR.rsplit("'m{{", 1))
    assert node("deploy", cli.write("monitor.yaml", monitor)).code == 0
    await stream.publish("theirs", b"[1, 0]")
    await stream.publish("callboard.events.default.add", b"[2, 0]")
    await until(lambda: len(node("list").output) == 2)
    node.stop()
    await stream.publish("callboard.events.default.add", b"[2, 1]")

    assert node("backup", "copy").code == 0
    await stream.publish("theirs", b"[1, 1]")
    assert "in use" in node("restore", "copy").refusal
    assert node("restore", "copy", "--prefix", "second", "--partitions", partitions).code == 0
    board = await node.start("--prefix", "second").board(prefix="second")

    await board.list()
    assert [await board.run(run_id).request("tell") for run_id in (f"{letter}1", "m2")] == [[0, 1], [0, 1]]


async def test_a_store_that_is_restored_paused_does_nothing_until_it_is_resumed(cli, serve, elsewhere):
    node = serve(cli.workflow(SLEEPER, "sleeper"))
    for run_id in ("wanted", "unwanted"):
        node("start", "sleeper", "--id", run_id)
    node.stop()
    assert node("backup", "copy").output["runs"] == 2
    assert elsewhere("restore", "copy", "--paused").output["paused"]
    board = await elsewhere.start().board()

    sending = asyncio.ensure_future(board.run("wanted").send("wake"))
    await asyncio.sleep(0)
    await board.run("unwanted").terminate("it has been done by hand")
    assert (await board.run("wanted").status()).state == "running"
    assert not sending.done()
    assert "paused" in elsewhere.command.err

    assert elsewhere("resume").output == {"was_paused": True}
    assert await board.run("wanted").result() == 0
    assert (await board.run("unwanted").status()).state == "terminated"


def test_a_file_that_is_no_whole_backup_is_refused_before_anything_is_written(cli, serve, elsewhere):
    node = serve(flow := cli.workflow(ECHO))
    assert "is not a backup" in node("backup", flow).refusal
    assert "cannot write" in node("backup", "no/such/folder").refusal
    assert node("backup", "copy").code == node("backup", "copy").code == 0
    whole = (cli.folder / "copy").read_bytes()
    (cli.folder / "cut").write_bytes(whole[: len(whole) // 2])
    (cli.folder / "changed").write_bytes(whole.replace(b"schema_version", b"schema_virsion"))
    with sqlite3.connect(cli.folder / "copy") as database:
        database.execute("PRAGMA user_version = 99")

    for file, cause in (
        ("cut", "damaged"),
        ("changed", "damaged"),
        ("copy", "newer"),
        (flow, "not a"),
        ("x", "no such"),
    ):
        assert cause in elsewhere("restore", file).refusal
    assert not elsewhere.data.exists()
