"""Sending from Python and from the command line, also while the server or the node goes away."""

import asyncio

import pytest
from support.outsider import ECHO, ONE_PER_KEY, RECORDER, outputs, triggered

import callboard


@pytest.mark.parametrize("victim", ["server", "node"])
async def test_calls_ride_out_a_restart_and_count_once(cli, serve, nats_server, until, victim):
    server = nats_server()
    node = serve(triggered(cli, "log", RECORDER), triggered(cli, "echo", ECHO, "{topic: jobs}"), on=server)
    board = await node.board()
    run, done = await board.start("log"), []
    result = asyncio.create_task(run.result())

    async def work():
        for n in range(60):
            await run.send("add", {"n": n}, topic="log")
            await board.emit("jobs", "due", {"n": n})
            assert await board.execute("echo", {"n": 100 + n}) == 100 + n
            assert await run.request("read", topic="log") == [*done, n]
            done.append(n)

    working = asyncio.create_task(work())
    await until(lambda: len(done) > 5 or working.done())
    await asyncio.to_thread((server if victim == "server" else node).restart)
    await working
    await run.send("close", topic="log")

    assert await result == list(range(60))
    assert await until(lambda: outputs(board, "echo", 120)) == [*range(60), *range(100, 160)]


def test_send_request_and_emit_have_their_exit_codes(cli, serve):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY))
    to_the_log = "--topic", "log"
    cli.write("data.yaml", "n: 2")

    assert node("emit", "log", "add", "--data", '{"key": "k", "n": 1}').code == 0
    for _ in range(2):
        assert node("send", "log:k", "add", "--data", "@data.yaml", "--event-id", "e", *to_the_log).code == 0
    assert node("request", "log:k", "read", *to_the_log).output == [1, 2]

    assert "no run 'nobody'" in node("send", "nobody", "add").refusal
    assert "no run 'nobody'" in node("request", "nobody", "read").refusal
    assert "--data" in node("emit", "log", "add", "--data", "{oops").refusal
    assert node("request", "log:k", "unheard_of", *to_the_log).failure["error_detail"] == {"code": 409}
    assert node("request", "log:k", "read", "--topic", "unread", "--timeout", "0.2").code == 3
    assert "on purpose" in node("request", "log:k", "break", *to_the_log).failure["error_message"]
    assert "has ended" in node("send", "log:k", "add").refusal


def test_with_no_node_emit_succeeds_and_send_times_out_and_both_are_applied_later(cli, serve, nats_server):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY), on=nats_server())
    assert node("start", "log", "--id", "log:k").code == 0
    node.stop()

    assert node("emit", "log", "add", "--data", '{"key": "k", "n": 1}').code == 0
    unanswered = node("send", "log:k", "add", "--data", '{"n": 2}', "--topic", "log", "--timeout", "0.3")
    assert unanswered.code == 3
    assert "callboard serve" in unanswered.err
    node.start()

    assert node("emit", "log", "close", "--data", '{"key": "k"}').code == 0
    assert sorted(node("result", "log:k").output) == [1, 2]


async def test_an_event_sent_to_a_run_finds_it_if_an_earlier_emit_starts_it(cli, serve):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY))
    board = await node.board()

    for key in range(10):
        await board.emit("log", "add", {"key": key, "n": 1})
        if key % 2:
            await board.run(f"log:{key}").send("add", {"n": 2}, topic="log")
        assert await board.run(f"log:{key}").request("read", topic="log") == ([1, 2] if key % 2 else [1])


@pytest.mark.parametrize("name", ["connect", "memory", "serve"])
async def test_awaiting_what_opens_a_board_names_the_fix(name):
    with pytest.raises(TypeError, match=rf"async with callboard\.{name}\(\.\.\.\) as board"):
        await getattr(callboard, name)()
