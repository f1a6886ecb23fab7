"""Triggers on Kafka topics, and `kafka.publish`. The client is the real one, and the cluster is librdkafka's mock."""

import asyncio
import time
from functools import partial

import pytest
from support.brokers import MockKafka, attempt, trigger_of
from support.counterparts import free_port
from support.outsider import ECHO, RECORDER, dead_letters, outputs, recorded, triggered

import callboard

SINK = "output: '{{ got }}'\nmain: {wait_for: {event: {}}, output: {as: got}}"
MONITOR = """
    context: {log: []}
    output: '{{ log }}'
    main:
      state_machine:
        initial_state: watching
        states: [{name: watching, timeout_sec: 3600}, {name: silent, is_terminal: true}]
        transitions:
          - {to_state: watching, trigger: {event_type: beats, action: {set: [{log: '{{ log + [event["data"]] }}'}]}}}
          - {to_state: silent, trigger: {event_type: sys.timer}}
"""


@pytest.fixture
def kafka():
    return MockKafka()


def reading(servers, topic, more="", start_from="all"):
    return f"{{kafka: {{servers: '{servers}', topic: {topic}}}, start_from: {start_from}, {more}}}"


def by_key(servers, more=""):
    named = "as: {topic: log, event_type: add}, action: start_or_deliver"
    return reading(servers, "sales", named + """, workflow_id: 'log:{{ event["metadata"]["kafka"]["key"] }}'""" + more)


def sales(numbers):
    return [{"key": str(n % 5), "value": {"n": n}} for n in numbers]


async def test_each_record_counts_once_and_in_order_through_kills_and_new_versions(
    cli, serve, nats_server, kafka, until
):
    kafka.write("sales", sales(range(100)))
    node = serve(triggered(cli, "log", RECORDER, by_key(kafka.servers)), "--lease", 1, on=nats_server())
    board = await node.board()
    await until(partial(recorded, board, 0, 20))

    kafka.write("sales", sales(range(100, 200)))
    node.kill()
    kafka.write("sales", sales(range(200, 300)))
    node.start()
    kafka.write("sales", sales(range(300, 400)))
    await board.deploy(cli.folder / triggered(cli, "log", RECORDER, by_key(f"{kafka.servers},{kafka.servers}")))
    kafka.write("sales", sales(range(400, 500)))

    for key in range(5):
        assert await until(partial(recorded, board, key, 100)) == list(range(key, 500, 5))
    assert (await until(partial(trigger_of, board, lag=0))).stream == "kafka/sales"


async def test_each_workflow_has_its_own_place_in_a_topic(cli, serve, kafka, until):
    kafka.write("sales", sales([1, 2]))
    board = await serve(triggered(cli, "late", ECHO, reading(kafka.servers, "sales", start_from="new"))).board()
    await until(partial(trigger_of, board, lag=0))
    kafka.write("sales", sales([3]))
    assert await until(partial(outputs, board, "late", 1)) == [3]

    early = cli.folder / triggered(cli, "early", ECHO, reading(kafka.servers, "sales"))
    (publication,) = await board.deploy(early)
    assert await until(partial(outputs, board, "early", 3)) == [1, 2, 3]
    await board.withdraw(publication)
    await board.deploy(early)

    assert await until(partial(outputs, board, "early", 6)) == [1, 1, 2, 2, 3, 3]
    assert await outputs(board, "late", 1) == [3]


async def test_the_same_name_in_another_cluster_is_read_from_its_beginning(cli, serve, kafka, until):
    kafka.write("sales", [{"value": {"n": 1}, "partition": 0}])
    node = serve(triggered(cli, "echo", ECHO, reading(kafka.servers, "sales")))
    board, other = await node.board(), MockKafka()
    await until(partial(outputs, board, "echo", 1))
    other.write("sales", [{"value": {"n": n}, "partition": 0} for n in (2, 3)])

    await board.deploy(cli.folder / triggered(cli, "echo", ECHO, reading(other.servers, "sales")))

    assert await until(partial(outputs, board, "echo", 3)) == [1, 2, 3]
    assert "is another topic than before" in node.command.err


async def test_what_is_published_arrives_as_an_event_and_what_is_unreadable_is_kept(cli, serve, kafka, until):
    kafka.write("orders", [{"value": b"\x00\x01avro", "key": b"\xff", "partition": 2}])
    action = """action: start_or_deliver, workflow_id: 'sink:{{ event["metadata"]["kafka"]["key"] }}'"""
    board = await serve(triggered(cli, "sink", SINK, reading(kafka.servers, "orders", action))).board()
    publish = partial(attempt, board, "kafka.publish", servers=kafka.servers, topic="orders")

    receipt = await publish(key=7, data={"é": 1}, headers={"tries": 2}, partition=2)
    cloud = {"ce_specversion": "1.0", "ce_id": "a", "ce_source": "/50%25", "ce_type": "paid"}
    await publish(key="cloud", text="plain", headers=cloud)
    await publish(key="gone")
    await until(partial(outputs_of_sinks, board, 3))

    event = await board.run("sink:7").result()
    facts = event["metadata"]["kafka"]
    assert receipt == {"topic": "orders", "partition": 2, "offset": 1}
    assert (event["topic"], event["event_type"], event["data"]) == ("default", "orders", {"é": 1})
    assert (facts["partition"], facts["offset"], facts["headers"]["tries"]) == (2, 1, "2")
    event = await board.run("sink:cloud").result()
    assert (event["event_type"], event["data"], event["metadata"]["cloudevent"]["source"]) == (
        "paid",
        "plain",
        "/50%25",
    )
    assert (await board.run("sink:gone").result())["data"] is None
    (letter,) = await until(partial(dead_letters, board, 1))
    assert letter.reason.startswith("unreadable")


async def outputs_of_sinks(board, count):
    return len(await board.list(workflow="sink", state="completed")) >= count


async def test_a_record_that_is_published_twice_counts_once(cli, serve, kafka, until):
    repeats = [{"key": "0", "value": {"n": n}, "headers": {"Callboard-Message-Id": str(n)}} for n in (1, 1, 2)]
    kafka.write("sales", repeats)
    board = await serve(triggered(cli, "log", RECORDER, by_key(kafka.servers))).board()

    assert await until(partial(recorded, board, 0, 2)) == [1, 2]


async def test_a_backlog_meets_its_timers_as_it_would_have_at_the_time(cli, serve, kafka, until):
    """Each pump beat every half hour, and fell silent two hours ago. One partition is read before another."""
    ended_ms = round((time.time() - 7200) * 1000)
    for pump in range(4):
        times = [ended_ms - 1_800_000 * (9 - n) for n in range(10)]
        kafka.write("beats", [{"value": n, "partition": pump, "timestamp": at} for n, at in enumerate(times)])
    action = """action: start_or_deliver, workflow_id: 'pump:{{ event["metadata"]["kafka"]["partition"] }}'"""
    board = await serve(triggered(cli, "pump", MONITOR, reading(kafka.servers, "beats", action))).board()

    assert await until(partial(outputs, board, "pump", 4)) == [list(range(10))] * 4


async def test_a_trigger_that_cannot_read_says_why_and_goes_on_once_it_can(cli, serve, kafka, until):
    kafka.write("sales", sales([1]))
    login = f"{{kafka: {{servers: '{kafka.servers}', topic: sales, username: app, password_secret_key: KAFKA}}}}"
    node = serve(triggered(cli, "echo", ECHO, login))
    board = await node.board()

    assert "there is no secret 'KAFKA'" in (await until(partial(trigger_of, board, state="disconnected"))).reason
    assert "cannot read kafka/sales" in node.command.err
    await board.deploy(cli.folder / triggered(cli, "echo", ECHO, reading(kafka.servers, "sales")))

    live = await until(partial(trigger_of, board, state="live", lag=0))
    assert (live.reason, live.namespace) == (None, "default")


async def test_publishing_fails_with_the_cause(kafka, monkeypatch):
    from callboard.activities.brokers import kafka as producers

    monkeypatch.setitem(producers._PRODUCER, "message.timeout.ms", 300)
    async with callboard.memory() as board:
        publish = partial(attempt, board, "kafka.publish", servers=kafka.servers, topic="orders")
        causes = {
            "too large": publish(text="x" * 2_000_000),
            "Connection refused": publish(servers=f"127.0.0.1:{free_port()}"),
            "host:port": publish(servers="kafka://app:hunter2@broker"),
            "go together": publish(username="app"),
            "not both": publish(data=1, text="1"),
        }
        for cause, error in zip(causes, await asyncio.gather(*causes.values()), strict=True):
            assert cause in error.error_message
            assert "hunter2" not in error.error_message
        monkeypatch.setenv("CALLBOARD_ALLOWED_HOSTS", "127.0.0.1:1")
        assert (await publish(servers=f"127.0.0.1:{free_port()}")).error_type == "PermissionError"
