"""Core NATS requests, to workflows and from them."""

import asyncio
import json

import pytest
from support.outsider import ECHO, ONE_PER_KEY, RECORDER, Outsider, outputs, triggered

import callboard
from callboard.actors.runtime.node import event_barrier
from callboard.actors.runtime.partition.router import Router

COUNTER = """
    context: {count: 0}
    main:
      state_machine:
        event_source_topic: count
        initial_state: open
        states: [{name: open}]
        transitions:
          - trigger:
              event_type: next
              action:
                tasks:
                  - set: [{count: '{{ count + 1 }}'}]
                  - emit_event: {reply_to: '{{ event }}', data: '{{ count }}'}
          - trigger:
              event_type: slowly
              action:
                tasks:
                  - set: [{count: '{{ count + 1 }}'}]
                  - wait_for: {event: {topic: release}}
                  - emit_event: {reply_to: '{{ event }}', data: '{{ count }}'}
          - trigger:
              event_type: reset
              action: {emit_event: {reply_to: '{{ event }}', metadata: {error: {code: 422, message: "nö,\\nnever"}}}}
"""
TO_THE_COUNTER = "{topic: count, action: start_or_deliver, workflow_id: counter}"


async def test_each_failure_of_a_request_comes_back_with_its_code(cli, serve, monkeypatch):
    monkeypatch.setenv("CALLBOARD_MAX_UNTAKEN_EVENTS", "2")
    node = serve(
        triggered(cli, "log", RECORDER, ONE_PER_KEY, "{topic: absent, action: deliver, workflow_id: nobody}"),
        triggered(cli, "counter", COUNTER, TO_THE_COUNTER),
        triggered(cli, "echo", ECHO, "{topic: never, match_expression: '{{ False }}'}"),
    )
    script, board = await Outsider.of(node), await node.board()
    full = await board.start("log", id="full")
    for _ in range(2):
        await full.send("unread", topic="other")

    async def code(*request, **headers):
        return (await script.ask(*request, **headers))[0]

    assert await script.ask("log.read", {"key": "a.b"}) == []
    assert await script.ask("log.read", target="log:a.b") == []
    assert await code("log.read", b"{not json") == 400
    assert await code("log.read", {"no key": 1}) == 400
    assert [await code(subject) for subject in ("unknown.read", "never.read", "absent.read")] == [404] * 3
    assert await code("log.read", target="nobody") == 404
    assert await script.ask("log.unheard_of", {"key": "a.b"}) == (409, "no transition took the request")
    assert await script.ask("log.close", {"key": "a.b"}) == (409, "the run ended without replying")
    assert await code("other.read", target="full") == 429
    assert await script.ask("log.break", {"key": "b"}) == (500, "Broken: on purpose")
    assert await code("log.read", {"key": "b"}) == 500
    assert await script.ask("count.reset") == (422, "nö, never")


async def test_a_run_that_a_request_starts_and_that_never_replies_answers_with_its_output(cli, serve):
    body = "input: {n: 1}\noutput: {share: '{{ share }}'}\nmain: {set: [{share: '{{ 12 // n }}'}]}"
    node = serve(triggered(cli, "divide", body, "{topic: sums, event_type: divide}"))
    script = await Outsider.of(node)

    answers = await asyncio.gather(*(script.ask("sums.divide", {"n": n}) for n in range(200)))

    assert answers[0][0] == 500
    assert "ZeroDivisionError" in answers[0][1]
    assert answers[1:] == [{"share": 12 // n} for n in range(1, 200)]
    assert await script.ask("sums.divide", b"") == {"share": 12}


async def test_a_repeated_message_id_gets_the_first_response_also_after_a_kill(cli, serve, until):
    node = serve(triggered(cli, "counter", COUNTER, TO_THE_COUNTER), triggered(cli, "echo", ECHO, "{topic: jobs}"))
    script, board = await Outsider.of(node), await node.board()
    assert await asyncio.gather(*(script.ask("count.next", message_id=name) for name in "aab")) == [1, 1, 2]
    assert [await script.ask("jobs.due", {"n": n}, message_id="job") for n in (7, 8)] == [7, 7]
    cut_off = asyncio.create_task(script.ask("count.slowly", message_id="c"))

    async def has_taken_it():
        return (await board.run("counter").status(variables=True)).variables["count"] == 3

    await until(has_taken_it)
    node.restart()
    cut_off.cancel()
    script, board = await Outsider.of(node), await node.board()
    again = asyncio.create_task(script.ask("count.slowly", message_id="c"))
    await board.run("counter").send("go", topic="release")

    assert await again == 3
    assert [await script.ask("count.next", message_id=name) for name in "abcd"] == [1, 2, 3, 4]
    assert await script.ask("jobs.due", {"n": 9}, message_id="job") == 7
    assert await outputs(board, "echo", 1) == [7]


async def test_a_request_with_the_id_of_an_earlier_event_is_told_that_no_reply_will_come(cli, serve):
    node = serve(triggered(cli, "log", RECORDER))
    script, run = await Outsider.of(node), await (await node.board()).start("log")
    await run.send("add", {"n": 1}, topic="log", event_id="once")

    assert (await script.ask("log.read", target=run.id, message_id="once"))[0] == 409


async def test_a_request_finds_the_run_that_an_event_before_it_starts(cli, serve):
    start = """{topic: open, workflow_id: 'log:{{ event["data"]["key"] }}'}"""
    node = serve(triggered(cli, "log", RECORDER, start, ONE_PER_KEY.replace("start_or_deliver", "deliver")))
    script = await Outsider.of(node)

    for key in range(10):
        await script.publish("open.now", {"key": key})
        assert await script.ask("log.read", {"key": key}, target=f"log:{key}" if key % 2 else None) == []


async def test_a_request_to_a_parked_run_is_not_left_hanging(cli, serve):
    cli.write("code.py", "import callboard\n\n@callboard.activity\ndef work():\n    return 1\n")
    node = serve("code.py", cli.workflow("main: {tasks: [{wait_for: {event: {}}}, {activity: {type: work}}]}"))
    await (await node.board()).start("flow", id="stuck")
    node.restart("--replicas", 1)  # Any argument, so that the code is left out.
    script = await Outsider.of(node)
    news = await script.client.subscribe("callboard.runs.parked.flow")

    for _ in ("the request that parks it", "a later one"):
        code, message = await script.ask("default.go", target="stuck")
        assert code == 500
        assert "parked" in message
    assert json.loads((await news.next_msg(timeout=60)).data)["id"] == "stuck"


async def test_a_stopping_node_tells_those_who_still_wait(cli, serve, until):
    node = serve(triggered(cli, "counter", COUNTER, TO_THE_COUNTER))
    script, board = await Outsider.of(node), await node.board()
    waiting = asyncio.create_task(script.ask("count.slowly"))
    await until(board.list)

    await asyncio.to_thread(node.stop)

    assert (await waiting)[0] == 503


async def test_a_workflow_publishes_to_and_asks_other_programs_and_other_workflows(cli, serve, until):
    body = """
        input: {subject: ""}
        output: '{{ answer }}'
        main:
          tasks:
            - activity: {type: nats.publish, input: {subject: news.asked, data: '{{ subject }}'}}
            - activity: {type: nats.publish, input: {subject: callboard.events.jobs.due, data: {n: 1}, jetstream: true}}
            - activity: {type: nats.request, input: {subject: '{{ subject }}', data: {n: 5}}}
              output: {as: answer}
    """
    node = serve(cli.workflow(body), triggered(cli, "echo", ECHO, "{topic: jobs}"))
    script, board = await Outsider.of(node), await node.board()

    async def double(request):
        await request.respond(json.dumps(json.loads(request.data)["n"] * 2).encode())

    await script.client.subscribe("double", cb=double)
    news = await script.client.subscribe("news.*")
    await script.client.flush()

    assert await board.execute("flow", {"subject": "double"}) == 10
    assert json.loads((await news.next_msg(timeout=60)).data) == "double"
    assert await board.execute("flow", {"subject": "callboard.request.jobs.due"}) == 5
    for subject, error_type in {"nobody": "NoRespondersError", "callboard.request.no.route": "ServiceError"}.items():
        with pytest.raises(callboard.WorkflowError) as failure:
            await board.execute("flow", {"subject": subject})
        assert failure.value.error_type == error_type
    assert await until(lambda: outputs(board, "echo", 5)) == [1, 1, 1, 1, 5]


async def test_a_request_comes_after_the_events_that_were_acknowledged_before_it(cli, serve):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY))
    script, board = await Outsider.of(node), await node.board()

    for n in range(20):
        if n % 2:
            await board.emit("log", "add", {"key": "a", "n": n})
        else:
            await script.publish("log.add", {"key": "a", "n": n})
        assert await script.ask("log.read", {"key": "a"}) == list(range(n + 1))


async def test_a_request_is_refused_while_earlier_events_cannot_be_routed(cli, monkeypatch):
    monkeypatch.setattr(event_barrier, "_LAG_PATIENCE_SEC", 0.05)
    workflow = cli.folder / triggered(cli, "log", RECORDER, ONE_PER_KEY)
    async with callboard.serve(workflow, data=cli.folder / "data") as board:
        outside = board.store.outside
        with monkeypatch.context() as stalled:
            stalled.setattr(Router, "has_events", False)
            stalled.setattr(Router, "route_stored", lambda *_: None)
            await outside.request("callboard.events.log.add", b'{"key": "a", "n": 1}', {})

            _, headers = await outside.request("callboard.request.log.read", b'{"key": "a"}', {})

        assert headers["Nats-Service-Error-Code"] == "503"
        assert "earlier events in the stream callboard_events" in headers["Nats-Service-Error"]
