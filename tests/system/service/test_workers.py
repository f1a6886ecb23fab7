"""`callboard worker`: routing to named queues, limits, heartbeats, and workers that go away."""

import asyncio
import signal

import pytest

import callboard

CHORES = """
    import asyncio, os, pathlib
    from callboard import activity

    running = 0

    @activity
    async def where() -> int:
        return os.getpid()

    @activity(queue="slow")
    async def hold(name: str) -> list[int]:
        global running
        running += 1
        seen = running
        with open("begun", "a") as begun:
            print(name, file=begun)
        try:
            while not pathlib.Path("go").exists():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            pathlib.Path("cancelled").touch()
            raise
        finally:
            running -= 1
        return [os.getpid(), seen]
"""
WHERE = "output: '{{ pid }}'\nmain: {activity: {type: where}, output: {as: pid}}"
HOLD = """
    output: '{{ got }}'
    main: {activity: {type: hold, input: {name: a}, options: {retry_policy: %s}}, output: {as: got}}
"""


def worker_of(node, *arguments):
    return node.begin("worker", *arguments).ready()


def begun(cli):
    path = cli.folder / "begun"
    return path.read_text().split() if path.exists() else []


async def test_an_activity_that_only_a_worker_has_loaded_runs_there(cli, serve):
    node, flow = serve(), cli.workflow(WHERE)
    assert "where" in node("deploy", flow).refusal

    worker = worker_of(node, cli.write("chores.py", CHORES), "--queue", "any")
    assert node("deploy", flow).code == 0
    assert "hold belongs to the queue slow" in worker.err

    assert await (await node.board()).execute("flow") == worker.process.pid
    assert [member["queues"] for member in node("nodes").output] == [[], ["any"]]


async def test_a_route_sends_away_what_the_node_could_run_and_its_calls_wait_for_a_worker(cli, serve):
    chores = cli.write("chores.py", CHORES)
    node = serve(cli.workflow(WHERE), chores, "--route", "wh*=far")
    await (await node.board()).start("flow", id="a")
    node.restart()

    worker = worker_of(node, chores, "--queue", "far")

    assert await (await node.board()).run("a").result() == worker.process.pid
    assert "GLOB=QUEUE" in cli("serve", "--route", "far").refusal
    assert "queue's name" in node("worker", "--queue", "a.b").refusal


async def test_a_worker_makes_no_more_attempts_at_once_than_its_limit(cli, serve, until):
    chores = cli.write("chores.py", CHORES)
    node = serve(cli.workflow(HOLD % "{}"), chores)
    board = await node.board()
    worker_of(node, chores, "--queue", "slow", "--concurrency", 3)
    results = asyncio.gather(*(board.execute("flow") for _ in range(40)))
    await until(lambda: len(begun(cli)) == 3)

    cli.write("go", "")

    assert max(seen for _, seen in await results) == 3
    assert len(begun(cli)) == 40


async def test_a_killed_workers_attempt_goes_to_another_and_a_killed_nodes_stays_where_it_is(
    cli, serve, nats_server, until
):
    chores = cli.write("chores.py", CHORES)
    node = serve(cli.workflow(HOLD % "{}"), chores, on=nats_server())
    first = worker_of(node, chores, "--queue", "slow")
    run = await (await node.board()).start("flow")
    await until(lambda: begun(cli))
    second = worker_of(node, chores, "--queue", "slow")

    first.kill()
    await until(lambda: len(begun(cli)) == 2)
    node.restart()
    cli.write("go", "")

    assert await run.result() == [second.process.pid, 1]
    assert len(begun(cli)) == 2


async def test_a_worker_that_misses_its_heartbeats_fails_the_attempt(cli, serve, until):
    chores = cli.write("chores.py", CHORES)
    node = serve(cli.workflow(HOLD % "{heartbeat_timeout_sec: 3, heartbeat_interval_sec: 1}"), chores)
    worker = worker_of(node, chores, "--queue", "slow")
    run = await (await node.board()).start("flow")
    await until(lambda: begun(cli))

    worker.process.send_signal(signal.SIGSTOP)
    with pytest.raises(callboard.WorkflowError, match="no heartbeat for 3 s") as caught:
        await run.result()
    worker.process.send_signal(signal.SIGCONT)

    assert caught.value.error_type == "TimeoutError"
    await until((cli.folder / "cancelled").exists)


async def test_cancelling_a_run_reaches_its_attempt_on_a_worker(cli, serve, until):
    chores = cli.write("chores.py", CHORES)
    node = serve(cli.workflow(HOLD % "{}"), chores)
    worker_of(node, chores, "--queue", "slow")
    run = await (await node.board()).start("flow")
    await until(lambda: begun(cli))

    await run.cancel()

    await until((cli.folder / "cancelled").exists)


def test_without_a_server_a_queued_activity_runs_in_the_process(cli):
    cli.write("go", "")
    done = cli("run", cli.workflow(HOLD % "{}"), "--with", cli.write("chores.py", CHORES))

    assert done.output == [done.process.pid, 1]
