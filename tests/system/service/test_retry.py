import asyncio

import pytest
from support.ledger import Ledger

import callboard

PIPELINE = """
output: '{{ results }}'
main:
  tasks:
    - activity: {type: step, input: {name: fetch}}
    - props: {execute_mode: parallel}
      tasks:
        - workflow:
            mode: sync
            contents:
              - header: {schema_version: 2.0.0, workflow_name: side}
                output: side
                main:
                  tasks:
                    - activity: {type: step, input: {name: before}}
                    - activity: {type: step, input: {name: after}}
        - tasks:
            - wait_for: {event: {event_type: go}}
            - task_name: convert-all
              loop: {in: [a, b, c], do: {task_name: convert, activity: {type: step, input: {name: '{{ item }}'}}}}
          output: {data: '{{ _[1] }}'}
      output: {as: results}
"""


async def test_retry_repeats_no_finished_activity_however_often_the_node_is_killed(cli, serve, until):
    ledger = Ledger(cli)
    for name, condition in (("after", "slow"), ("b", "down"), ("c", "down")):
        ledger.mark(name, condition)
    node = serve(cli.workflow(PIPELINE), ledger.file)
    assert node("start", "flow", "--id", "p").out == "p\n"
    await until(lambda: "after" in ledger.begun)
    assert "only a failed or parked run" in node("retry", "p").refusal
    assert node("send", "p", "go").code == 0

    for name in "bc":
        assert node("result", "p").failure == {"error_type": "Outage", "error_message": f"{name} is down"}
        node.restart()
        assert node("status", "p").output["failed_at"].startswith("convert at flow.yaml:")
        ledger.unmark(name, "down")
        assert node("retry", "p").code == 0
    ledger.unmark("after", "slow")

    assert node("result", "p").output == ["side", ["a", "b", "c"]]
    assert sorted(ledger.done) == ["a", "after", "b", "before", "c", "fetch"]


async def test_a_run_is_parked_on_a_node_that_lacks_its_activity_and_resumed_on_one_that_has_it(cli, serve, until):
    ledger = Ledger(cli)
    flow = cli.workflow("main: {tasks: [{wait_for: {event: {}}}, {activity: {type: step, input: {name: a}}}]}")
    node = serve(flow, ledger.file)
    assert node("start", "flow", "--id", "p").code == 0
    node.restart(cli.workflow("main: {set: []}", name="other"))

    assert node("send", "p", "go").code == 0
    waiting = node.begin("result", "p")
    await until(lambda: "is parked" in waiting.err)
    assert "'step' is not loaded" in node("retry", "p").refusal
    waiting.kill()
    assert [found["id"] for found in node("list", "--state", "parked").output] == ["p"]

    node.restart(ledger.file)
    assert node("result", "p").output == {}
    assert ledger.done == ["a"]


async def test_a_trigger_replaces_a_failed_monitor_only_once_it_has_been_given_up(cli, serve, until):
    monitor = """
    header:
      schema_version: 2.0.0
      workflow_name: divider
      metadata: {triggers: [{topic: default, workflow_id: d, action: start_or_deliver}]}
    main:
      state_machine:
        initial_state: open
        states: [{name: open}]
        transitions: [{trigger: {event_type: n, action: {set: [{share: '{{ 6 // event["data"] }}'}]}}}]
    """
    node = serve(cli.write("divider.yaml", monitor))
    board = await node.board()
    for number in (2, 0, 3):
        await board.emit("default", "n", number)

    assert [found.id for found in await board.list(state="failed", in_state="open")] == ["d"]
    assert (await board.run("d").status(variables=True)).variables == {"share": 3}
    assert node("terminate", "d", "--force").output["state"] == "terminated"
    node.restart()
    board = await node.board()
    assert list((await board.dead_letters.resend()).values()) == [None]

    assert [found.id for found in await board.list(state="running")] == ["d"]
    status = await board.run("d").status(variables=True)
    assert status.variables == {"share": 2}


async def test_a_post_that_a_failure_cut_off_is_sent_again_only_by_a_second_retry(cli, until, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    connections = []
    flow = cli.workflow("""
    main:
      props: {execute_mode: parallel}
      tasks:
        - activity: {type: http.request, input: {method: POST, url: '{{ url }}'}}
        - {wait_for: {event: {}}, output: {data: '{{ _["data"]["missing"] }}'}}
    """)
    silent = await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1", 0)
    async with callboard.memory(cli.folder / flow) as board:
        run = await board.start("flow", {"url": f"http://127.0.0.1:{silent.sockets[0].getsockname()[1]}/"})
        await until(lambda: connections)
        await run.send("spoil", {})

        await run.retry()
        with pytest.raises(callboard.WorkflowError, match="may or may not have taken effect"):
            await run.result()
        assert len(connections) == 1

        await run.retry()
        await until(lambda: len(connections) == 2)
    for closable in (*connections, silent):
        closable.close()
