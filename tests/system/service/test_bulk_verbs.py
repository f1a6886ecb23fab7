"""The verbs with a filter in place of an id."""

import asyncio
import os
import pty
import subprocess
import sys
from contextlib import suppress

from support.waiting import PATIENCE_SEC

DOOR = """
    output: '{{ knock["data"] }}'
    main: {wait_for: {event: {event_type: knock}}, output: {as: knock}}
"""


async def doors(cli, serve, count):
    node = serve(cli.workflow(DOOR, "door"))
    board = await node.board()
    await asyncio.gather(*(board.start("door", id=f"d{n}", labels={"floor": n % 3}) for n in range(count)))
    return node, board


async def test_each_verb_takes_a_filter_and_does_nothing_unasked(cli, serve):
    node, board = await doors(cli, serve, 9)

    assert "Cancel 3 runs? There is no terminal" in node("cancel", "--label", "floor=0").refusal
    planned = node("cancel", "--label", "floor=0", "--dry-run", "--yes").output
    assert (planned["state"], planned["total"], sorted(planned["sample"])) == ("dry_run", 3, ["d0", "d3", "d6"])
    for line in ("cancel", "cancel d0 --dry-run", "cancel d0 --state running", "resume --yes", "send d0 d1 knock"):
        assert node(*line.split()).code == 2
    assert len(await board.list(state="running")) == 9

    assert node("pause", "--id", "d*", "-y").output["done"] == 9
    assert node("send", "knock", "--label", "floor=1", "--data", "7", "-y").output["done"] == 3
    assert node("resume", "--state", "paused", "-y").output["done"] == 9
    assert await board.run("d4").result() == 7
    assert node("retry", "--workflow", "door").output["total"] == 0
    last = node("terminate", "--workflow", "door", "--reason", "closing", "-y").output
    assert (last["state"], last["done"]) == ("finished", 6)
    assert (await board.run("d0").status()).reason == "Terminated: closing"
    assert node("bulk", "list", "--limit", 1).output == [node("bulk", "stop", last["id"]).output] == [last]


async def test_an_action_goes_on_after_its_client_and_its_node_are_killed(cli, serve, until):
    node, _ = await doors(cli, serve, 4000)
    cancelling = node.begin("cancel", "--workflow", "door", "--yes")
    await until(lambda: "bulk stop" in cancelling.err)
    cancelling.kill()
    node.restart()

    report = node("bulk", "wait", cancelling.err.split()[-1]).output

    assert (report["state"], report["done"], report["skipped"]) == ("finished", 4000, 0)
    assert node("list", "--state", "cancelled", "--count").output == 4000


def answering(node, answer, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "callboard", *arguments, "--data", node.data]
    with subprocess.Popen(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as verb:
        os.close(theirs)
        os.write(ours, answer)
        shown = b""
        with suppress(OSError):  # How Linux tells that the other end is closed.
            while data := os.read(ours, 1 << 16):
                shown += data
        os.close(ours)
        return verb.wait(PATIENCE_SEC), shown.decode()


async def test_on_a_terminal_it_shows_the_count_and_asks(cli, serve):
    node, board = await doors(cli, serve, 12)

    code, shown = answering(node, b"\n", "cancel", "--workflow", "door")
    assert (code, len(await board.list(state="running"))) == (2, 12)
    assert "and 2 more\r\nCancel 12 runs? [y/N]" in shown
    code, shown = answering(node, b"y\n", "cancel", "--workflow", "door")
    assert (code, len(await board.list(state="cancelled"))) == (0, 12)
    assert "12/12" in shown
