"""Each limit lets in what is at it, and refuses what is just over with its name and value, by every way in.

Those that would be slow at their real size are lowered. With CALLBOARD_TEST_REAL_LIMITS=1 none is.
"""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from support.outsider import ONE_PER_KEY, RECORDER, Outsider, dead_letters, triggered

import callboard

MB = 1024 * 1024
IS_REAL = bool(os.environ.get("CALLBOARD_TEST_REAL_LIMITS"))
MIRROR = """
    context: {kept: []}
    main:
      state_machine:
        initial_state: open
        states: [{name: open}]
        transitions:
          - trigger: {event_type: echo, action: {emit_event: {reply_to: '{{ event }}', data: '{{ event["data"] }}'}}}
          - trigger: {event_type: keep, action: {set: [{kept: '{{ kept + ["x" * event["data"]] }}'}]}}
"""
TEXT = """
    input: {text: '', times: 1}
    output: '{{ text * times }}'
    main: {set: []}
"""


@pytest.fixture
def limit(monkeypatch):
    """Sets one for the processes that the test starts, and gives its value and the end of its message."""

    def limit(name, real, lowered, unit):
        if not IS_REAL:
            monkeypatch.setenv(f"CALLBOARD_MAX_{name}", str(lowered))
        value = real if IS_REAL else lowered
        return value, f"over the limit of {value:,} {unit} (CALLBOARD_MAX_{name})"

    return limit


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


async def test_a_document_may_have_4_mb(cli, serve):
    def padded(name, size):
        path = cli.folder / cli.workflow(TEXT, name)
        path.write_text(path.read_text().ljust(size, "#"))
        return path

    fits, over = padded("fits", 4 * MB), padded("over", 4 * MB + 1)
    message, node = "over the limit of 4,194,304 bytes (CALLBOARD_MAX_DOCUMENT_BYTES)", serve()
    board = await node.board()

    assert node("deploy", fits).code == 0
    assert await board.execute("fits", {"text": "a"}) == "a"
    for verb in ("deploy", "validate", "run"):
        assert message in node(verb, over).refusal
    with pytest.raises(callboard.Refused) as refusal:
        await board.deploy(over)
    assert message in str(refusal.value)


async def test_a_value_is_limited_as_an_input_an_event_and_a_result(cli, serve, limit):
    most, message = limit("VALUE_BYTES", 64 * MB, 50_000, "bytes")
    node = serve(cli.workflow(TEXT, "text"), cli.workflow(MIRROR, "mirror"))
    fits, over = most - 32, most + 1
    await (await node.board()).start("mirror", id="mirror")

    def file_of(size):
        return "@" + cli.write("value.json", json.dumps({"text": "x" * size}))

    assert node("start", "text", "--id", "fits", "--input", file_of(fits)).code == 0
    assert len(node("result", "fits").output) == fits
    assert message in node("start", "text", "--input", file_of(over)).refusal
    assert len(node("request", "mirror", "echo", "--data", file_of(fits)).output["text"]) == fits
    assert message in node("send", "mirror", "echo", "--data", file_of(over)).refusal
    assert message in cli("run", "text.yaml", "--input", f'{{"text": "x", "times": {over}}}').failure["error_message"]

    # A client reads its limits when it is imported, so this one has a process of its own.
    client = f"""if True:
        import asyncio, callboard
        async def main():
            async with callboard.connect({node.url!r}) as board:
                run, text = board.run("mirror"), "x" * {over}
                print(len(await run.request("echo", "x" * {fits})))
                for call in (board.start("text", {{"text": text}}), run.send("echo", text), board.emit("a", "b", text)):
                    print(*await asyncio.gather(call, return_exceptions=True))
        asyncio.run(main())
    """
    done = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", client], capture_output=True, text=True)
    assert [message in line or line for line in done.stdout.splitlines()] == [str(fits), True, True, True], done.stderr


@pytest.mark.skipif(IS_REAL, reason="a NATS server refuses a message of that size itself")
async def test_a_value_is_limited_over_plain_nats(cli, serve, limit, until):
    most, message = limit("VALUE_BYTES", 64 * MB, 50_000, "bytes")
    node = serve(cli.workflow(MIRROR, "mirror"))
    script, board = await Outsider.of(node), await node.board()
    await board.start("mirror", id="mirror")

    assert await script.ask("default.echo", "x" * (most - 32), target="mirror") == "x" * (most - 32)
    code, reason = await script.ask("default.echo", "x" * (most + 1), target="mirror")
    assert (code, message in reason) == (400, True)
    await script.publish("default.echo", "x" * (most + 1), target="mirror")
    assert message in (await until(lambda: dead_letters(board, 1)))[0].reason


async def test_the_event_that_takes_a_runs_state_over_the_limit_parks_it(cli, serve, limit):
    most, message = limit("STATE_BYTES", 256 * MB, MB, "bytes")
    node = serve(cli.workflow(MIRROR, "mirror"))
    run = await (await node.board()).start("mirror", id="mirror")
    for _ in range(8):
        await run.send("keep", most // 8 - 1000)
    node.stop()
    run = (await node.start().board()).run("mirror")
    assert await run.request("echo", 1) == 1

    await run.send("keep", 8000)

    status = node("status", "mirror").output
    assert (status["state"], message in status["reason"]) == ("parked", True)


async def test_a_full_mailbox_refuses_the_next_event(cli, serve, limit, until):
    most, message = limit("UNTAKEN_EVENTS", 100_000, 50, "untaken events")
    node = serve(cli.workflow("main: {wait_for: {event: {event_type: never}}}", "deaf"))
    script, board = await Outsider.of(node), await node.board()
    run = await board.start("deaf", id="deaf")
    for start in range(0, most, 1000):
        await asyncio.gather(*(run.send("other") for _ in range(min(1000, most - start))))
    assert (await run.status()).kept_event_count == most

    with pytest.raises(callboard.CallboardError) as refusal:
        await run.send("other")
    assert message in str(refusal.value)
    sent = node("send", "deaf", "other")
    assert (sent.code, message in sent.err) == (2, True)
    code, reason = await script.ask("default.other", target="deaf")
    assert (code, message in reason) == (429, True)
    await script.publish("default.other", target="deaf")
    assert message in (await until(lambda: dead_letters(board, 1)))[0].reason


async def test_a_value_or_a_document_may_nest_100_levels(cli, serve):
    node = serve(cli.workflow(MIRROR, "mirror"))
    script, board = await Outsider.of(node), await node.board()
    run, message = await board.start("mirror", id="mirror"), "over the limit of 100 levels (CALLBOARD_MAX_NESTING)"

    assert await run.request("echo", nested(100)) == nested(100)
    assert node("request", "mirror", "echo", "--data", nested(100)).output == nested(100)
    assert await script.ask("default.echo", nested(100), target="mirror") == nested(100)
    with pytest.raises(callboard.Refused) as refusal:
        await run.send("echo", nested(101))
    assert message in str(refusal.value)
    assert message in node("send", "mirror", "echo", "--data", nested(101)).refusal
    code, reason = await script.ask("default.echo", nested(101), target="mirror")
    assert (code, message in reason) == (400, True)

    def document(levels):
        return cli.workflow(f"output: {nested(levels - 1)}\nmain: {{set: []}}")

    assert cli("run", document(100)).output == nested(99)
    assert message in cli("run", document(101)).refusal


async def test_a_runs_id_may_be_512_characters_of_any_text(cli, serve):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY))
    script, board = await Outsider.of(node), await node.board()
    message = "over the limit of 512 characters (CALLBOARD_MAX_RUN_ID_LENGTH)"
    by_client, by_verb, key = ("é *.>/😀" * 100)[:511] + "1", ("é *.>/😀" * 100)[:511] + "2", "😀" * 508

    await board.start("log", id=by_client)
    assert node("start", "log", "--id", by_verb).code == 0
    assert await script.ask("log.read", {"key": key}) == []
    for run_id in (by_client, by_verb, f"log:{key}"):
        assert await script.ask("log.read", target=run_id) == []
        assert (await board.run(run_id).status()).id == run_id

    with pytest.raises(callboard.Refused) as refusal:
        await board.start("log", id=by_client + "x")
    assert message in str(refusal.value)
    assert message in node("start", "log", "--id", by_verb + "x").refusal
    for code, reason in (
        await script.ask("log.read", {"key": key + "x"}),
        await script.ask("log.read", target="x" * 513),
    ):
        assert (code, message in reason) == (400, True)
