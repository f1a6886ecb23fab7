"""Several real nodes on one server: sharing, `--workers`, and a run that kills whoever steps it."""

import os
import signal
from urllib.request import Request, urlopen

import psutil
from support.nodes import Node
from support.waiting import PATIENCE_SEC, wait_until

from callboard.web.address import url_file

ECHO = "input: {n: 0}\noutput: '{{ n }}'\nmain: {set: []}"
POISON = """
    import os
    from callboard import Context, workflow

    @workflow
    async def poison(ctx: Context) -> str:
        await ctx.receive("go")
        if not os.path.exists("antidote"):
            os._exit(9)
        return "survived"
"""


async def shares(board):
    return sorted(len(member.partitions) for member in await board.nodes() if member.state == "serving")


async def test_nodes_share_the_partitions_as_they_come_and_go(cli, serve, nats_server, until):
    server, flow = nats_server(), cli.workflow(ECHO)
    first, second = serve(flow, on=server), serve(flow, on=server)
    board = await first.board()

    async def has(expected):
        return await shares(board) == expected

    await until(lambda: has([2, 2]))
    assert [await board.execute("flow", {"n": n}) for n in range(20)] == list(range(20))
    assert sorted(index for member in second("nodes").output for index in member["partitions"]) == [0, 1, 2, 3]

    first.kill()
    assert [await board.execute("flow", {"n": n}) for n in range(20)] == list(range(20))
    await until(lambda: has([4]))


async def test_worker_processes_share_the_work_come_back_and_end_with_their_parent(cli, serve, until):
    node = serve(cli.workflow(ECHO), "--workers", 3)
    board = await node.board()

    async def others():
        pids = {member.pid for member in await board.nodes()} - {node.command.process.pid}
        return pids if await shares(board) == [1, 1, 2] else None

    victim, _ = await until(others)
    os.kill(victim, signal.SIGKILL)
    assert [await board.execute("flow", {"n": n}) for n in range(20)] == list(range(20))

    async def replaced():
        return pids if (pids := await others()) and victim not in pids else None

    children = [psutil.Process(pid) for pid in await until(replaced)]
    node.stop()
    assert not any(child.is_running() for child in children)
    assert node.command.out.count("ready") == 1


async def test_worker_processes_do_not_outlive_a_parent_that_is_killed(cli, serve, nats_server):
    node = serve(cli.workflow(ECHO), "--workers", 2, on=nats_server())
    (child,) = psutil.Process(node.command.process.pid).children()

    node.kill()

    assert wait_until(lambda: not child.is_running() or child.status() == psutil.STATUS_ZOMBIE)


async def test_a_run_that_kills_node_after_node_is_parked_and_can_be_retried(cli, serve, nats_server):
    node: Node = serve(cli.write("poison.py", POISON), cli.workflow(ECHO), on=nats_server())
    board = await node.board()
    run = await board.start("poison", id="culprit")
    assert node("send", "culprit", "go", "-t", 1).code == 3
    node.command.process.wait(PATIENCE_SEC)

    deaths = 0
    while node.command.process.poll() is not None:
        assert node.command.code == 9
        deaths += 1
        node.command = node.begin("serve", *node.arguments)
        status = node.begin("status", "culprit", "-t", 0)
        wait_until(lambda status=status: status.process.poll() is not None or node.command.process.poll() is not None)
        status.kill()

    assert 3 <= deaths <= 6
    assert "node after node" in (await run.status()).reason
    assert [await board.execute("flow", {"n": n}) for n in range(20)] == list(range(20))
    cli.write("antidote", "")
    await run.retry()
    assert await run.result() == "survived"


TEAM = """
    from callboard import activity, workflow

    @activity
    def name_{0}():
        return "{0}"

    @workflow
    async def order(ctx):
        return await ctx.call(name_{0})
"""


async def test_another_teams_node_is_refused_until_it_has_the_code_of_both(cli, serve, nats_server):
    server, shop, depot = nats_server(), *(cli.write(f"{team}.py", TEAM.format(team)) for team in ("shop", "depot"))
    first = serve(shop, "--namespace", "shop", on=server)
    board = await first.board()

    refusal = first("serve", depot, "--namespace", "depot", "--http", "off").refusal
    assert "lacks the Python workflow 'order' of namespace 'shop'" in refusal
    assert "`shop=FILE.py`" in refusal
    assert {found.namespace for found in await board.definitions.versions()} == {"shop"}

    serve(depot, f"shop={shop}", "--namespace", "depot", on=server)
    # It has no code, and must neither be refused a document that calls the others' nor hide that from later ones.
    serve(cli.workflow("main: {activity: {type: name_depot}}"), "--no-partitions", on=server)
    await board.deploy(cli.folder / cli.workflow("main: {activity: {type: name_shop}}", "later"))

    assert [len(member.partitions) for member in await board.nodes()] == [0, 4, 0]
    for board.namespace in ("shop", "depot") * 4:
        assert await board.execute("order") == board.namespace


async def test_a_bad_deploy_shows_beforehand_and_in_the_log_the_list_of_nodes_and_a_metric(cli, serve, until):
    source = "from callboard import workflow\n@workflow\nasync def order(ctx): await ctx.receive(%r)"
    node = serve(cli.write("flows.py", source % "paid"), "--http", "127.0.0.1:0")
    node("start", "order", "--id", "order-1")
    cli.write("flows.py", source % "settled")

    report = node("replay", "--workflow", "order", "flows.py").failure
    assert (report["fits"], report["checked"], list(report["misfits"])) == (False, 1, ["order-1"])

    node.restart()
    [member] = await until(lambda: [member for member in node("nodes").output if member["misfits"]])
    assert "order-1: flows.py:3 receives 'settled'" in member["misfits"][0]["example"]
    assert "does not fit a live run" in node.command.err
    request = Request(f"{url_file(node.data).read_text()}/metrics")
    request.add_header("Authorization", f"Bearer {cli('token', '--data', node.data).out.strip()}")
    with urlopen(request) as metrics:  # noqa: ASYNC210 - the node is another process.
        assert f'callboard_misfit_runs{{member="{member["id"]}",workflow="order"}} 1.0' in metrics.read().decode()
