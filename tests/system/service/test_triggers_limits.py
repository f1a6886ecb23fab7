"""Limits on starts and on calls, with real nodes."""

import asyncio
from datetime import UTC, datetime

from support.outsider import ECHO, Outsider, dead_letters, outputs, triggered
from system.simulator.limits import most_at_once

HELD = """
    input: {n: 0}
    output: '{{ n }}'
    main: {wait_for: {event: {topic: release}}}
"""


def limited(limits):
    key = """'{{ event["data"]["tenant"] }}'"""
    run_id = """'{{ event["data"]["tenant"] }}:{{ event["data"]["n"] }}'"""
    return f"{{topic: jobs, workflow_id: {run_id}, limit: {{key: {key}, {limits}}}}}"


async def running(board, *expected):
    ids = {run.id for run in await board.list(state="running")}
    return ids if ids >= set(expected) else None


async def test_a_flood_of_one_key_holds_up_no_other_and_keeps_its_limit_across_a_kill(cli, serve, nats_server, until):
    node = serve(triggered(cli, "job", HELD, limited("running: 2")), on=nats_server())
    script, board = await Outsider.of(node), await node.board()

    await script.flood("jobs.due", [{"tenant": "loud", "n": n} for n in range(50_000)])
    await script.publish("jobs.due", {"tenant": "quiet", "n": 0})
    assert await until(lambda: running(board, "quiet:0", "loud:1")) == {"quiet:0", "loud:0", "loud:1"}

    node.restart()
    await board.run("loud:0").send("go", topic="release")
    await board.run("loud:1").terminate()
    assert await until(lambda: running(board, "loud:3")) == {"quiet:0", "loud:2", "loud:3"}
    assert await dead_letters(board) == []


async def test_starts_keep_their_rate_and_do_not_make_up_for_an_outage(cli, serve, nats_server, until):
    node = serve(triggered(cli, "job", ECHO, limited("per_sec: 10")), on=nats_server())
    script, board = await Outsider.of(node), await node.board()

    began_at = datetime.now(UTC)
    await script.flood("jobs.due", [{"tenant": "a", "n": n} for n in range(20)])
    await until(lambda: outputs(board, "job", 3))
    node.kill()
    await asyncio.sleep(0.5)
    back_at = datetime.now(UTC)
    node.start()
    assert await until(lambda: outputs(board, "job", 20)) == list(range(20))

    # A busy machine can delay a start, which brings it closer to the next one, but cannot bring one forward.
    starts = [(await board.run(f"a:{n}").status()).started_at for n in range(20)]
    for since, uncounted in ((began_at, 0), (back_at, 2)):  # The kill may have caught a start or two on their way.
        for rank, start in enumerate(sorted(start for start in starts if start >= since)):
            assert (start - since).total_seconds() >= (rank - uncounted) / 10


async def test_a_used_id_takes_no_place_in_the_limit_and_a_request_for_it_is_refused(cli, serve, until):
    node = serve(triggered(cli, "job", ECHO, limited("running: 1")))
    script = await Outsider.of(node)

    answers = await asyncio.gather(*(script.ask("jobs.due", {"tenant": "a", "n": n}) for n in (1, 2, 1, 3)))

    assert answers == [1, 2, (409, "a run with the id 'a:1' exists"), 3]


async def test_a_new_version_keeps_the_queue_of_each_of_its_triggers(cli, serve, until):
    deliver = "{topic: jobs, match_expression: '{{ False }}', action: deliver, workflow_id: nobody}"
    node = serve(triggered(cli, "job", HELD, deliver, limited("running: 1")))
    script, board = await Outsider.of(node), await node.board()
    await script.publish("jobs.due", {"tenant": "a", "n": 1})
    await until(lambda: running(board, "a:1"))

    await board.deploy(cli.folder / triggered(cli, "job", HELD + "    # Edited.\n", deliver, limited("running: 1")))
    await script.publish("jobs.due", {"tenant": "a", "n": 2})
    await script.publish("jobs.due", {"tenant": "b", "n": 1})

    assert await until(lambda: running(board, "b:1")) == {"a:1", "b:1"}
    await board.run("a:1").cancel()
    assert await until(lambda: running(board, "a:2")) == {"a:2", "b:1"}


PRINTING = """
    import asyncio
    import os
    import time

    from callboard import Context, activity, workflow

    @activity(concurrency=2, rate="50/s")
    async def press() -> tuple[float, float]:
        began = time.monotonic()
        await asyncio.sleep(0.05)
        return began, time.monotonic()

    @activity
    async def check_paper() -> None:
        if not os.path.exists("paper"):
            raise FileNotFoundError("out of paper")

    @workflow(limit={"running": 3})
    async def job(ctx: Context, needs_paper: bool) -> list[tuple[float, float]]:
        spans = [await ctx.call(press)]
        if needs_paper:
            await ctx.call(check_paper)
        return [*spans, await ctx.call(press)]
"""


async def test_limits_hold_and_no_place_leaks_on_two_nodes_through_a_kill_cancels_and_retries(
    cli, serve, nats_server, until
):
    server, code = nats_server(), cli.write("printing.py", PRINTING)
    first, second = serve(code, on=server), serve(code, on=server)
    board = await second.board()

    async def is_shared():
        return [len(member.partitions) for member in await board.nodes()] == [2, 2]

    async def has_no_queues():
        return not await board.queues()

    await until(is_shared)
    runs = [await board.start("job", n in (0, 4, 8), id=f"job-{n}") for n in range(24)]
    for run in runs[-3:]:
        await run.cancel()
    await runs[1].result()
    first.kill()
    failed = [run for run in runs[:13] if (await run.outcome()).failure]
    cli.write("paper", "")
    await asyncio.gather(*(run.retry() for run in failed))
    jobs = {run.id: await run.result() for run in runs[:-3]}

    assert len(failed) == 3
    assert most_at_once([(span[0], *span) for spans in jobs.values() for span in spans]) <= 2
    for run in failed:  # It had no place between its two calls.
        del jobs[run.id][0]
    assert most_at_once([(name, spans[0][0], spans[-1][1]) for name, spans in jobs.items()]) <= 3
    await until(has_no_queues)


def test_the_command_line_queues_a_start_shows_the_queue_and_cancels_what_waits(cli, serve):
    header = "header: {schema_version: 2.0.0, workflow_name: job, metadata: {limit: {running: 1}}}\n"
    node = serve(cli.write("job.yaml", header + "main: {wait_for: {event: {}}}"))
    for run_id, priority in (("first", 0), ("later", 0), ("urgent", 5)):
        node("start", "job", "--id", run_id, "--priority", priority)

    assert [(queue["queued"], queue["holders"]) for queue in node("queues", "job").output] == [(2, ["first"])]
    node("send", "first", "done")
    node("result", "first")
    assert node("cancel", "--id", "later", "--state", "queued", "--yes").output["done"] == 1
    assert [node("status", run_id).output["state"] for run_id in ("later", "urgent")] == ["cancelled", "running"]
