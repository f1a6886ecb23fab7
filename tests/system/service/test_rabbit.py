"""Triggers on RabbitMQ queues, and `rabbit.publish`, on a real server."""

import json
import os
import signal
import socket
import time
from datetime import UTC, datetime
from functools import partial

import aio_pika
import pytest
from support.brokers import attempt, rabbit_program, rabbit_server, trigger_of
from support.counterparts import free_port
from support.outsider import ECHO, RECORDER, dead_letters, outputs, recorded, triggered

import callboard

PASSWORD = "pw-90c1e7b2"


@pytest.fixture(scope="module")
def url():
    if not rabbit_program() and not os.environ.get("CI"):
        pytest.skip("RabbitMQ is not installed")
    with rabbit_server(PASSWORD) as url:
        yield url


@pytest.fixture
def channel(url, runner, cleanup):
    async def connect():
        return await (await cleanup.enter_async_context(await aio_pika.connect(url))).channel()

    return runner.run(connect())


def reading(queue, more=""):
    return f"{{rabbit: {{url_secret_key: MQ, queue: {queue}}}, {more}}}"


def by_key(queue):
    named = "as: {topic: log, event_type: add}, action: start_or_deliver"
    return reading(queue, named + """, workflow_id: 'log:{{ event["data"]["key"] }}'""")


async def deployed(node, url, flow):
    board = await node.board()
    await board.secrets.put("MQ", url)
    await board.deploy(flow)
    return board


async def send(channel, queue, numbers, **properties):
    for n in numbers:
        body = json.dumps({"key": n % 5, "n": n}).encode()
        await channel.default_exchange.publish(aio_pika.Message(body, message_id=f"m{n}", **properties), queue)


async def waiting_in(channel, queue, count):
    """Whether it has that many, and no consumer that could hold others."""
    declared = (await channel.get_queue(queue)).declaration_result
    return (declared.message_count, declared.consumer_count) == (count, 0)


async def test_each_message_counts_once_and_in_order_through_a_kill(cli, serve, url, channel, until):
    await channel.declare_queue("sales", durable=True)
    await send(channel, "sales", range(50))
    node = serve("--lease", 1)
    board = await deployed(node, url, cli.folder / triggered(cli, "log", RECORDER, by_key("sales")))
    await until(partial(recorded, board, 0, 10))

    await send(channel, "sales", range(50, 100))
    node.kill()
    await send(channel, "sales", [*range(90, 150), 0])
    board = await node.start().board()

    for key in range(5):
        assert await until(partial(recorded, board, key, 30)) == list(range(key, 150, 5))
    await until(partial(trigger_of, board, lag=0))
    node.stop()
    await until(partial(waiting_in, channel, "sales", 0))


async def test_a_message_is_not_acknowledged_while_its_step_cannot_be_stored(
    cli, serve, nats_server, url, channel, until, monkeypatch
):
    monkeypatch.setenv("CALLBOARD_SECRETS_KEY", cli("secret", "new-key").out.strip())
    queue = await channel.declare_queue("held", durable=True)
    node = serve(on=(server := nats_server()))
    board = await deployed(node, url, cli.folder / triggered(cli, "echo", ECHO, reading("held")))
    await until(partial(trigger_of, board, lag=0))

    server.process.send_signal(signal.SIGSTOP)
    await send(channel, "held", [1, 2])

    async def is_delivered():
        return not (await queue.declare()).message_count

    await until(is_delivered)
    node.kill()
    server.process.send_signal(signal.SIGCONT)
    await until(partial(waiting_in, channel, "held", 2))


async def test_what_is_published_arrives_as_an_event_and_what_is_unreadable_is_kept(cli, serve, url, channel, until):
    queue = await channel.declare_queue("orders", durable=True)
    await queue.bind("amq.topic", "order.*")
    await channel.default_exchange.publish(aio_pika.Message(b"\xff", headers={"hops": [{"count": 1}]}), "orders")
    sink = "output: '{{ got }}'\nmain: {wait_for: {event: {}}, output: {as: got}}"
    trigger = reading("orders", "action: start_or_deliver, workflow_id: sink")
    board = await deployed(serve(), url, cli.folder / triggered(cli, "sink", sink, trigger))

    given = {"exchange": "amq.topic", "routing_key": "order.paid", "data": {"é": 1}, "headers": {"tries": 2}}
    receipt = await attempt(board, "rabbit.publish", url_secret_key="MQ", correlation_id="c", **given)

    (event,) = await until(partial(outputs, board, "sink", 1))
    facts = event["metadata"]["rabbit"]
    assert (event["event_type"], event["data"], facts["headers"]) == ("order.paid", {"é": 1}, {"tries": "2"})
    assert (facts["message_id"], facts["correlation_id"]) == (receipt["message_id"], "c")
    (letter,) = await until(partial(dead_letters, board, 1))
    assert letter.event["metadata"]["rabbit"]["headers"] == {"hops": '[{"count":1}]'}


async def test_a_message_that_was_sent_in_time_beats_a_deadline_that_passed_meanwhile(cli, serve, url, channel, until):
    await channel.declare_queue("answers", durable=True)
    for n, minutes_ago in enumerate([60, 55, 30]):
        await send(channel, "answers", [n], timestamp=datetime.fromtimestamp(time.time() - 60 * minutes_ago, UTC))
    body = """
        context: {count: 0}
        output: '{{ count }}'
        main:
          state_machine:
            initial_state: open
            states: [{name: open, timeout_sec: 600}, {name: closed, is_terminal: true}]
            transitions:
              - trigger: {event_type: answers, action: {set: [{count: '{{ count + 1 }}'}]}}
              - {to_state: closed, trigger: {event_type: sys.timer}}
    """
    trigger = reading("answers", "action: start_or_deliver, workflow_id: poll")
    node = serve()
    board = await deployed(node, url, cli.folder / triggered(cli, "poll", body, trigger))

    async def last_poll_is_over():
        status = await board.run("poll").status() if await board.list(workflow="poll") else None
        return status and status.state == "completed" and await board.run("poll").result() == 1

    await until(last_poll_is_over)


async def test_a_queue_that_is_missing_is_reported_and_read_once_it_is_there(cli, serve, url, channel, until):
    node = serve()
    board = await deployed(node, url, cli.folder / triggered(cli, "echo", ECHO, reading("later")))
    assert "there is no queue 'later'" in (await until(partial(trigger_of, board, state="disconnected"))).reason

    for n in (1, 2):
        await channel.queue_delete("later")
        await channel.declare_queue("later", durable=True)
        await send(channel, "later", [n])
        assert await until(partial(outputs, board, "echo", n)) == [1, 2][:n]
    assert PASSWORD not in node.command.err


async def test_publishing_fails_with_the_cause_and_then_goes_on(url, channel, monkeypatch):
    await channel.declare_queue("full", durable=True, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    urls = {"MQ": url, "WRONG": url.replace(PASSWORD, "pw-wrong"), "HTTP": url.replace("amqp", "http")}
    for name, value in (urls | {"DOWN": f"amqp://app:{PASSWORD}@127.0.0.1:{free_port()}/"}).items():
        monkeypatch.setenv(f"CALLBOARD_SECRET_{name}", value)
    async with callboard.memory() as board:
        publish = partial(attempt, board, "rabbit.publish", url_secret_key="MQ", data=1)
        for kind, cause, given in [
            ("RabbitError", "there is no queue 'none'", {"queue": "none"}),
            ("RabbitError", "no exchange 'none'", {"exchange": "none"}),
            ("RabbitError", "no queue is bound", {"exchange": "amq.direct", "routing_key": "none"}),
            ("PermissionError", "refused", {"queue": "full", "url_secret_key": "WRONG"}),
            ("ConnectionError", "cannot reach", {"queue": "full", "url_secret_key": "DOWN"}),
            ("ValueError", "must be a URL", {"queue": "full", "url_secret_key": "HTTP"}),
            ("ValueError", "either 'queue' or 'exchange'", {}),
        ]:
            error = await publish(**given)
            assert (error.error_type, cause in error.error_message) == (kind, True), error
            assert "pw-" not in error.error_message

        assert await publish(exchange="amq.direct", mandatory=False, message_id="a") == {"message_id": "a"}
        assert await publish(queue="full", message_id="b") == {"message_id": "b"}
        assert "is full" in (await publish(queue="full")).error_message


async def test_a_server_that_never_answers_is_reported_as_a_timeout(monkeypatch):
    monkeypatch.setattr("callboard.bus.brokers.rabbit._PATIENCE_SEC", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("CALLBOARD_SECRET_MQ", f"amqp://app:{PASSWORD}@127.0.0.1:{silent.getsockname()[1]}/")
        async with callboard.memory() as board:
            error = await attempt(board, "rabbit.publish", url_secret_key="MQ", queue="jobs", data=1)
    assert error.error_message == "cannot reach RabbitMQ: TimeoutError"
