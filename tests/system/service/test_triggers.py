"""Events that a plain NATS client publishes on Callboard's own subjects."""

import json

import pytest
from support.outsider import ECHO, ONE_PER_KEY, RECORDER, Outsider, dead_letters, outputs, recorded, triggered

import callboard
from callboard.sources.files import Sources

ORDER = """
    output: '{{ paid }}'
    main:
      wait_for: {event: {topic: payments}}
      output: {data: '{{ _["data"]["cents"] }}', as: paid}
"""


async def test_events_are_applied_once_and_in_order_though_the_node_is_killed(cli, serve, nats_server, until):
    files = triggered(cli, "log", RECORDER, ONE_PER_KEY), triggered(cli, "echo", ECHO, "{topic: jobs}")
    node = serve(*files, on=nats_server())
    script, board = await Outsider.of(node), await node.board()
    keys = ["a.b", "*", ">", "ü x", "a", "a.*"]

    async def publish(numbers):
        for n in numbers:
            await script.publish("jobs.due.today", {"n": n, "undeclared": True})
            for key in keys:
                await script.publish("log.add", {"key": key, "n": n})

    await publish(range(40))
    node.kill()
    await publish(range(40, 80))
    node.start()
    node.restart()
    await publish(range(80, 120))

    for key in keys:
        await script.publish("log.close", {"key": key})
    assert await until(lambda: outputs(board, "log", len(keys))) == [list(range(120))] * len(keys)
    assert await until(lambda: outputs(board, "echo", 120)) == list(range(120))
    assert await dead_letters(board) == []


async def test_a_trigger_filters_names_its_run_and_builds_its_input(cli, serve, until):
    trigger = """{topic: jobs, event_type: due, match_expression: '{{ event["data"]["size"] > 1 }}',
        workflow_id: 'job:{{ event["data"]["name"] }}', input: {n: '{{ event["data"]["size"] * 10 }}'}}"""
    node = serve(triggered(cli, "echo", ECHO, trigger))
    script, board = await Outsider.of(node), await node.board()

    for name, size in [("small", 1), ("big", 2), ("big", 3), ("last", 4)]:
        await script.publish("jobs.due", {"name": name, "size": size})

    assert await until(lambda: outputs(board, "echo", 2)) == [20, 40]
    assert await board.run("job:big").result() == 20
    assert await dead_letters(board) == []


async def test_a_run_sees_where_its_event_came_from_in_either_mode_of_a_cloudevent(cli, serve):
    body = "output: '{{ got }}'\nmain: {loop: {in: [1, 2, 3], do: {wait_for: {event: {topic: in}}}}, output: {as: got}}"
    node = serve(triggered(cli, "sink", body, "{topic: in, action: start_or_deliver, workflow_id: sink}"))
    script, board = await Outsider.of(node), await node.board()
    structured = {"specversion": "1.0", "id": "1", "source": "/till", "type": "sold", "data": {"n": 2}}

    await script.publish("in.a.b", {"n": 1}, message_id="first", Trace="t-1")
    await script.publish("in.sold", structured)
    await script.publish("in.sold", structured)
    await script.publish("in", {"n": 3}, ce_specversion="1.0", ce_id="1", ce_source="/web", ce_type="seen")

    plain, whole, binary = events = await board.run("sink").result()
    assert [(event["event_type"], event["data"]["n"]) for event in events] == [("a.b", 1), ("sold", 2), ("seen", 3)]
    assert plain["event_id"] == "first"
    assert plain["metadata"]["nats"] == {
        "subject": "callboard.events.in.a.b",
        "headers": {"Nats-Msg-Id": "first", "Trace": "t-1"},
        "stream": "callboard_events",
        "sequence": 1,
    }
    assert [event["metadata"]["cloudevent"]["source"] for event in (whole, binary)] == ["/till", "/web"]


async def test_a_payment_waits_for_its_order_but_only_for_hold_sec(cli, serve, nats_server, until):
    deliver = """{topic: payments, event_type: %s, action: deliver, hold_sec: %s,
        workflow_id: 'order:{{ event["data"]["order"] }}'}"""
    start = """{topic: orders, workflow_id: 'order:{{ event["data"]["order"] }}'}"""
    node = serve(
        triggered(cli, "order", ORDER, start, deliver % ("card", 3600), deliver % ("cash", 0.3)), on=nats_server()
    )
    script, board = await Outsider.of(node), await node.board()

    await script.publish("payments.card", {"order": 1, "cents": 100})
    await script.publish("payments.card", {"order": 2, "cents": 200})
    await script.publish("payments.cash", {"order": 3, "cents": 300})
    (letter,) = await until(lambda: dead_letters(board, 1))
    assert (letter.run, letter.event["data"]["cents"]) == ("order:3", 300)
    assert "hold_sec" in letter.reason
    assert await board.list() == []

    node.restart()
    await script.publish("orders.placed", {"order": 1})
    assert await board.run("order:1").result() == 100
    assert await board.execute("order", id="order:2") == 200


async def test_none_of_five_thousand_results_collected_late_is_lost(cli, serve, until):
    body = """
        output: '{{ len(set(tokens) & set(got)) }}'
        main:
          tasks:
            - loop:
                in: '{{ list(range(5000)) }}'
                do: {activity: {type: builtin.now, options: {async_mode: true, async_event_topic: results}}}
              output: {as: tokens}
            - wait_for: {event: {topic: go}}
            - loop:
                in: '{{ tokens[::-1] }}'
                do:
                  wait_for: {event: {topic: results, event_type: '{{ item }}'}, timeout_sec: 0}
                  output: {data: '{{ _["event_type"] }}'}
              output: {as: got}
    """
    node = serve(cli.workflow(body))
    run = await (await node.board()).start("flow", id="fan")

    async def all_have_come():
        return (await run.status()).kept_event_count == 5000

    await until(all_have_come)
    node.restart()
    await (await Outsider.of(node)).publish("go.now", target="fan")
    assert await (await node.board()).run("fan").result() == 5000


async def test_a_run_that_ends_under_a_flow_of_events_accounts_for_each(cli, serve, until):
    body = """
        output: '{{ got }}'
        main:
          tasks:
            - loop: {in: '{{ list(range(50)) }}', do: {wait_for: {event: {}}, output: {data: '{{ _["data"] }}'}}}
              output: {as: got}
            - wait_for: {timeout_sec: 0.05}
    """
    node = serve(triggered(cli, "sink", body, "{topic: default, action: deliver, workflow_id: sink}"))
    script, board = await Outsider.of(node), await node.board()
    run, refused, sent = await board.start("sink", id="sink"), [], 0

    while len(refused) < 10:
        await script.publish("default.tick", sent)
        await script.publish("default.tick", sent + 1, target="sink")
        try:
            await run.send("tick", sent + 2)
        except callboard.WorkflowError:
            refused.append(sent + 2)
        sent += 3

    consumed = await run.result()
    unconsumed = [item.event["data"] async for item in run.history() if item.kind == "unconsumed"]
    letters = await until(lambda: dead_letters(board, sent - len(consumed + unconsumed + refused)))
    assert sorted(consumed + unconsumed + refused + [letter.event["data"] for letter in letters]) == list(range(sent))


async def test_a_monitor_that_has_completed_is_replaced_and_one_that_has_failed_is_not(cli, serve, until):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY))
    script, board = await Outsider.of(node), await node.board()

    for key, end in (("done", "close"), ("failed", "break")):
        await script.publish("log.add", {"key": key, "n": 1})
        await script.publish(f"log.{end}", {"key": key})
        await script.publish("log.add", {"key": key, "n": 2})

    (letter,) = await until(lambda: dead_letters(board, 1))
    assert (letter.run, letter.event["data"]["n"]) == ("log:failed", 2)
    assert (await board.run("log:failed").status(variables=True)).variables["seen"] == [1]
    assert await until(lambda: recorded(board, "done", 1)) == [2]


async def test_an_event_id_counts_once_by_any_way_of_sending_and_across_a_kill(cli, serve, until):
    node = serve(triggered(cli, "log", RECORDER, ONE_PER_KEY), triggered(cli, "echo", ECHO, "{topic: jobs}"))
    for n in (1, 2):
        script, board = await Outsider.of(node), await node.board()
        for event_id in ("same", f"new-{n}"):
            await script.publish("log.add", {"key": "k", "n": event_id}, message_id=event_id)
            await board.emit("log", "add", {"key": "k", "n": event_id}, event_id=event_id)
            await until(lambda board=board: recorded(board, "k", 1))
            await board.run("log:k").send("add", {"n": event_id}, topic="log", event_id=event_id)
            await script.publish("jobs.due", {"n": event_id}, message_id=f"job-{event_id}")
            await board.emit("jobs", "due", {"n": event_id}, event_id=f"job-{event_id}")
        if n == 1:
            node.restart()

    assert await until(lambda: recorded(board, "k", 3)) == ["same", "new-1", "new-2"]
    assert await until(lambda: outputs(board, "echo", 3)) == ["new-1", "new-2", "same"]


async def test_an_event_id_is_forgotten_after_the_dedupe_time(cli, serve, until):
    files = triggered(cli, "log", RECORDER, ONE_PER_KEY), triggered(cli, "echo", ECHO, "{topic: jobs}")
    node = serve(*files, "--dedupe", "0.3")
    script, board = await Outsider.of(node), await node.board()

    async def are_applied_again():
        await script.publish("log.add", {"key": "k", "n": 1}, message_id="reading")
        await script.publish("jobs.due", {"n": 1}, message_id="job")
        return await recorded(board, "k", 3) and await outputs(board, "echo", 3)

    async def is_answered_anew():
        return await script.ask("jobs.due", {"n": 3}, message_id="request") == 3

    assert await until(are_applied_again)
    assert await script.ask("jobs.due", {"n": 2}, message_id="request") == 2
    assert await until(is_answered_anew)


async def test_the_end_of_a_run_is_announced_under_its_state_and_workflow(cli, serve):
    node = serve(triggered(cli, "log", RECORDER))
    script, board = await Outsider.of(node), await node.board()
    news = await script.client.subscribe("callboard.runs.>")
    await script.client.flush()
    endings = {
        "completed": lambda run: run.send("close", topic="log"),
        "failed": lambda run: run.send("break", topic="log"),
        "cancelled": lambda run: run.cancel(),
        "terminated": lambda run: run.terminate(),
    }

    for state, end in endings.items():
        await end(await board.start("log", id=f"to be {state}"))
        message = await news.next_msg(timeout=60)
        assert message.subject == f"callboard.runs.{state}.log"
        assert json.loads(message.data)["id"] == f"to be {state}"


@pytest.mark.parametrize(
    ("trigger", "complaint"),
    [
        ("{action: start}", "'topic'"),
        ("{topic: a, stream: B}", "'stream'"),
        ("{topic: a, acton: start}", "did you mean 'action'"),
        ("{topic: a, action: delivr, workflow_id: x}", "must be 'deliver'"),
        ("{topic: a, action: deliver}", "needs a 'workflow_id'"),
        ("{topic: a, subject: b}", "'subject' needs a 'stream'"),
        ("{topic: a, hold_sec: 5}", "only to the action 'deliver'"),
        ("{topic: a, limit: {key: x}}", "'running'"),
        ("{topic: a, limit: {per_sec: 0}}", "above 0"),
        ("{topic: a, workflow_id: '{{ event[ }}'}", "event["),
        ("{topic: '{{ x }}'}", "is literal"),
        ("{topic: ''}", "empty"),
        ("{kafka: {servers: 'kafka://b', topic: a}}", "must be host:port"),
        ("{kafka: {servers: b, topic: 'a b'}}", "letters, digits"),
        ("{kafka: {servers: b, topic: a, username: u}}", "go together"),
        ("{kafka: {servers: '{{ x }}', topic: a}}", "is literal"),
        ("{kafka: {servers: b, topic: a}, start_from: 5}", "cannot start from an offset"),
        ("{kafka: {servers: b, topic: a}, event_type: x}", "select with 'match_expression'"),
        ("{rabbit: {url_secret_key: MQ, queue: a}, start_from: all}", "needs a 'stream' or 'kafka'"),
        ("{rabbit: {url: 'amqp://b', queue: a}}", "url_secret_key"),
        ("{stream: a.b}", "name of a stream"),
        ("{stream: A, subject: a..b}", "not a NATS subject"),
        ("{stream: A, start_from: yesterday}", "cannot start from 'yesterday'"),
    ],
)
def test_a_mistaken_trigger_is_refused_with_its_line(cli, trigger, complaint):
    with pytest.raises(callboard.InvalidDocument) as refusal:
        Sources.of([cli.folder / triggered(cli, "echo", ECHO, trigger)]).check()
    assert "echo.yaml:6:" in str(refusal.value)
    assert complaint in str(refusal.value)


@pytest.mark.parametrize("trigger", ["{topic: a.b}", "{topic: '*'}", "{topic: a, event_type: order.*}"])
def test_a_trigger_that_no_subject_can_reach_gets_a_warning(cli, trigger):
    (warning,) = Sources.of([cli.folder / triggered(cli, "echo", ECHO, trigger)]).warnings
    assert "no NATS subject" in str(warning)
