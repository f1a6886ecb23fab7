import asyncio
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from support.ledger import Ledger

import callboard

CLAIM = """
input: {amount: 0}
output: '{{ verdict["data"] }}'
main:
  tasks:
    - task_name: score
      activity: {type: step, input: {name: scored}}
    - task_name: approval
      wait_for: {event: {topic: desk, event_type: verdict}, timeout_sec: 172800}
      output: {as: verdict}
"""
DOOR = """
main:
  state_machine:
    initial_state: shut
    states: [{name: shut}, {name: open}]
    transitions: [{to_state: open, trigger: {event_type: push}}]
"""


async def waiting_claim(cli, serve, until, **options):
    node = serve(cli.workflow(CLAIM, "claim"), Ledger(cli).file, **options)
    run = await (await node.board()).start("claim", {"amount": 70}, id="c")
    await run.send("note", {"text": "\x1b[2Jurgent"}, topic="side")

    async def awaits_approval():
        return [wait.task for wait in (await run.status()).waiting] == ["approval"]

    await until(awaits_approval)
    return node


def on_a_terminal(node, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "callboard", *arguments, "--nats", node.url]
    environment = os.environ | {"COLUMNS": "80", "TERM": "dumb"}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # How Linux says that the other side has closed.
            while data := os.read(ours, 1 << 16):
                shown += data
    os.close(ours)
    return shown.decode()


async def test_status_and_history_say_what_a_run_waits_for_and_how_it_got_there_also_after_a_kill(cli, serve, until):
    node = await waiting_claim(cli, serve, until)
    status, history = node("status", "c", "--vars").output, node("history", "c").output

    [wait] = status["waiting"]
    assert (wait["position"], wait["waits_for"]) == ("claim.yaml:8:7", "the event 'verdict' on topic 'desk'")
    assert datetime.fromisoformat(wait["until"]) - datetime.fromisoformat(wait["since"]) == timedelta(days=2)
    assert (status["variables"], [event["event_type"] for event in status["kept_events"]]) == ({"amount": 70}, ["note"])
    told = [(item["kind"], item.get("name") or item.get("result")) for item in history if "event" not in item]
    assert told == [
        ("started", None),
        ("task_started", "tasks"),
        ("task_started", "score"),
        ("result_received", "scored"),
        ("task_completed", "score"),
        ("task_started", "approval"),
    ]
    assert [item["at"] for item in history if item.get("name") == "approval"] == [wait["since"]]

    node.restart()

    assert node("status", "c", "--vars").output == status
    assert node("history", "c").output == history
    assert "variables" not in node("status", "c").output


async def test_history_follows_a_run_across_a_kill_to_its_end_and_repeats_nothing(cli, serve, until, nats_server):
    node = await waiting_claim(cli, serve, until, on=nats_server())
    following = node.begin("history", "c", "--follow")
    await until(lambda: '"approval"' in following.out)

    node.restart()
    assert node("send", "c", "verdict", "--topic", "desk", "--data", "true").code == 0

    assert following.code == 0
    items = [json.loads(line) for line in following.out.splitlines()]
    assert items == node("history", "c").output
    assert [(item["kind"], item["name"]) for item in items[-2:]] == [("unconsumed", "note"), ("ended", "completed")]


async def test_the_tables_on_a_terminal_are_readable_and_obey_no_escape_in_the_data(cli, serve, until):
    node = await waiting_claim(cli, serve, until)
    generated = node("start", "claim").out.strip()

    status, history = on_a_terminal(node, "status", "c", "--vars"), on_a_terminal(node, "history", "c")
    runs = on_a_terminal(node, "list")

    for part in ("for the event 'verdict' on topic 'desk'", "approval, claim.yaml:8:7", " ago)", "amount = 70"):
        assert part in status
    assert "task started      score (line 6) step" in history
    assert generated in runs
    assert "\x1b[2J" not in status + history
    assert json.loads(on_a_terminal(node, "list", "--json"))[1]["id"] == "c"


async def test_list_filters_pages_and_counts_also_after_a_kill(cli, serve):
    bodies = {"door": DOOR, "quick": "main: {set: []}", "wrong": "main: {raise: {}}"}
    node = serve(*(cli.workflow(body, name) for name, body in bodies.items()))
    board = await node.board()
    for run_id in ("door-1", "door-2", "door-3", "door-4", "quick-1", "wrong-1", "door-5"):
        await board.start(run_id.partition("-")[0], id=run_id)
    await board.run("door-3").cancel()
    await board.run("door-4").terminate()
    await asyncio.sleep(0.01)
    await board.run("door-2").send("push")
    node.restart()
    board = await node.board()

    def ids(*options):
        return [found["id"] for found in node("list", *options).output]

    assert ids() == ["door-5", "wrong-1", "quick-1", "door-4", "door-3", "door-2", "door-1"]
    assert ids("--workflow", "door", "--state", "running") == ["door-5", "door-2", "door-1"]
    assert ids("--in-state", "shut", "--waiting-over", "0.001") == ["door-5", "door-1"]
    assert ids("--waiting-over", "1h") == []
    assert node("list", "--workflow", "door", "--count", "--limit", 1).output == 5
    page = node("list", "--limit", 3, "--page", 2)
    assert ([found["id"] for found in page.output], page.err) == (
        ["door-4", "door-3", "door-2"],
        "1 more; see --page 3\n",
    )
    place = node("list", "--limit", 5).err.split()[-1]
    late = node("start", "door", "--id", "Late", "--label", "floor=2", "--label", "side=a=b")
    assert ids("--after", place) == ["door-2", "door-1"]
    assert ids("--label", "side=a=b", "--id-contains", "lATE", "--started-after", "1h") == [late.out.strip()]
    assert ids("--id", "door-[12]", "--version", 1, "--namespace", "default", "--in-state", "shut") == ["door-1"]
    assert "NAME=TEXT" in node("list", "--label", "floor").refusal
    await board.run("Late").pause()
    ended = {"completed": "quick-1", "failed": "wrong-1", "cancelled": "door-3", "terminated": "door-4"}
    for state, run_id in ended.items():
        assert [found.id for found in await board.list(state=state)] == [run_id]
    since = {found.id: found.waiting_since for found in await board.list(state="running")}
    assert since["door-1"] < since["door-5"] < since["door-2"]
    with pytest.raises(callboard.Refused, match="expected one of queued, running"):
        await board.list(state="done")


def test_the_verbs_about_a_run_exit_with_the_documented_codes(cli, serve):
    cli.workflow("""main: {raise: {if: '{{ n < 0 }}'}}\noutput: '{{ [n, __sys_info__["tier"]] }}'""", "check")
    (cli.folder / "check").mkdir()
    node = serve("check.yaml", cli.workflow(DOOR, "door"))

    assert node("run", "check", "-i", '{"n": 1}', "--tier", "beta").output == [1, "beta"]
    assert node("run", "check", "-i", '{"n": -1}').failure["error_type"] == "WorkflowError"
    assert "did you mean 'check'" in node("run", "chek").refusal
    assert "mapping" in node("start", "check", "-i", "[1]").refusal
    assert "CALLBOARD_MAX_RUN_ID_LENGTH" in node("start", "door", "--id", "x" * 513).refusal
    assert node("start", "door", "--id", "ü *.>").out == "ü *.>\n"
    assert node("result", "ü *.>", "--timeout", "0.2").code == 3
    verbs = ("result", "status", "history", "cancel", "terminate", "retry")
    for command in [node.begin(verb, "nobody") for verb in verbs]:
        assert "there is no run 'nobody'" in command.refusal

    node.stop()
    for command in [
        node.begin(*words) for words in (("start", "door"), ("run", "door"), ("upgrade", "door"), ("list",))
    ]:
        assert (command.code, command.out, "Traceback" in command.err) == (3, "", False)
