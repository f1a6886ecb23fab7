import asyncio
import json
from datetime import date
from types import SimpleNamespace

import nats
import pytest

from callboard.activities.catalog import builtin_activities
from callboard.bus.address import ServerAddress
from callboard.bus.nats.jetstream import connect
from callboard.bus.nats.local_server import local_server
from callboard.spec.errors import PermanentError, WorkflowError


def call(name, outside, **given):
    return builtin_activities()[f"nats.{name}"].execute(given, SimpleNamespace(key="call-1", nats=outside))


@pytest.fixture
def server(runner, context, tmp_path):
    return runner.run(context.enter_async_context(local_server(tmp_path)))


@pytest.fixture
def broker(runner, context, server):
    broker = runner.run(connect(ServerAddress(server.url, prefix="acme")))
    context.push_async_callback(broker.close)
    return broker


@pytest.fixture
def user(runner, context, server):
    client = runner.run(nats.connect(server.url))
    context.push_async_callback(client.close)
    return client


@pytest.fixture
def service(runner, user):
    subscription = runner.run(user.subscribe("shop.>"))
    for _ in range(2):  # This client's first ping may overtake its subscription.
        runner.run(user.flush())
    return subscription


@pytest.fixture
def answered(runner, broker, user, service):
    async def exchange(body, headers, name, given):
        asking = asyncio.create_task(call(name, broker.outside, subject="shop.price", **given))
        await user.publish((await service.next_msg(30)).reply, body, headers=headers)
        return await asking

    return lambda body, headers=None, name="request", **given: runner.run(exchange(body, headers, name, given))


def test_a_publish_may_be_repeated_and_a_request_may_not():
    publish, request = (builtin_activities()[f"nats.{name}"].terms({}) for name in ("publish", "request"))
    assert (publish.policy.max_attempts, publish.unsafe_to_repeat) == (3, False)
    assert (request.policy.max_attempts, request.unsafe_to_repeat) == (1, True)


def test_without_a_server_a_core_publish_succeeds_and_nothing_answers(runner):
    assert runner.run(call("publish", None, subject="a")) is None
    for name, given in [("publish", {"jetstream": True}), ("request", {})]:
        with pytest.raises(WorkflowError, match="no server") as caught:
            runner.run(call(name, None, subject="a", **given))
        assert caught.value.error_type == "NoRespondersError"


def test_a_publish_sends_json_and_its_headers_with_the_calls_key(runner, broker, service):
    data, headers = {"on": date(2030, 1, 2), "text": "ü\ud800"}, {"Shelf": "ü x", "N": 1, "Skip": None}
    assert runner.run(call("publish", broker.outside, subject="shop.ü", data=data, headers=headers)) is None
    message = runner.run(service.next_msg(30))
    assert (message.subject, json.loads(message.data)) == ("shop.ü", {"on": "2030-01-02", "text": "ü\ud800"})
    assert message.headers == {"Nats-Msg-Id": "call-1", "Shelf": "ü x", "N": "1"}


def test_a_stream_stores_a_repeated_publish_once_and_its_refusal_is_reported(runner, broker, user):
    def publish(**headers):
        return runner.run(call("publish", broker.outside, subject="kept", jetstream=True, headers=headers))

    with pytest.raises(WorkflowError, match="no stream takes kept"):
        publish()
    runner.run(user.jetstream().add_stream(name="KEPT", subjects=["kept"]))
    receipts = [publish(), publish(), publish(**{"nats-msg-id": "own"})]
    assert receipts == [{"stream": "KEPT", "sequence": n, "duplicate": d} for n, d in [(1, 0), (1, 1), (2, 0)]]
    with pytest.raises(PermanentError, match="expected stream") as caught:
        publish(**{"Nats-Expected-Stream": "OTHER"})
    assert caught.value.error_type == "JetStreamError"


@pytest.mark.parametrize("answer", [b"ok", b'{"stream":"S","seq":0,"duplicate":true}'])
def test_an_answer_that_is_no_receipt_does_not_count_as_stored(answered, answer):
    with pytest.raises(WorkflowError, match="does not say that the message was stored"):
        answered(answer, name="publish", jetstream=True)


def test_a_response_is_json_or_else_text(answered):
    assert [answered(body) for body in (b'{"a":[1]}', b"", b"fine \xff")] == [{"a": [1]}, None, "fine \ufffd"]
    assert answered(b"1", {"Status": "503"}) == 1


@pytest.mark.parametrize(("stated", "code"), [("422", 422), ("E7", "E7")])
def test_a_service_error_carries_its_code(answered, stated, code):
    with pytest.raises(WorkflowError, match="sold out") as caught:
        answered(b"[1]", {"Nats-Service-Error": "sold out", "nats-service-error-code": stated})
    assert (caught.value.error_type, caught.value.error_detail) == ("ServiceError", {"code": code, "data": [1]})


def test_a_request_outwaits_the_stores_own_timeout_and_ends_with_the_connection(runner, broker, service, monkeypatch):
    async def scenario():
        asking = asyncio.create_task(call("request", broker.outside, subject="shop.slow"))
        await service.next_msg(30)
        monkeypatch.setattr("callboard.bus.nats.connection.TICK_SEC", 0.001)
        await asyncio.gather(broker.connection.request("shop.slow", b""), return_exceptions=True)
        assert not asking.done()
        await broker.close()
        await asking

    with pytest.raises(ConnectionError, match="may or may not have arrived"):
        runner.run(scenario())
    with pytest.raises(ConnectionError, match="not connected"):
        runner.run(call("publish", broker.outside, subject="a"))


@pytest.mark.parametrize("name", ["publish", "request"])
@pytest.mark.parametrize(
    ("given", "reason"),
    [
        *(({"subject": subject}, "wildcard") for subject in ("a.*", "a.>")),
        *(({"subject": subject}, "whitespace") for subject in ("a b", "a\r\nb", "a\u2003")),
        *(({"subject": subject}, "empty part") for subject in ("", "a..b", "a.")),
        ({"subject": "ü" * 1025}, "longer than"),
        ({"subject": "$JS.API.INFO"}, "server's own"),
        *(({"subject": f"callboard.{word}.0"}, "Callboard's own") for word in ("journal", "roll", "records", "notice")),
        ({"subject": "a", "headers": {"A": "x\r\nB: y"}}, "line break"),
        ({"subject": "a", "headers": {"A\nB": "x"}}, "header's name"),
        ({"subject": "a", "headers": {"A": [1]}}, "must be text"),
    ],
)
def test_bad_input_is_refused_for_good(runner, name, given, reason):
    with pytest.raises(PermanentError, match=reason) as caught:
        runner.run(call(name, None, **given))
    assert caught.value.error_type == "ValueError"


def test_the_engines_subjects_follow_its_prefix(runner, broker):
    with pytest.raises(PermanentError, match="Callboard's own"):
        runner.run(call("publish", broker.outside, subject="acme.mail.0"))
    for subject in ("acme.events.a.b", "acme.mailbox"):
        assert runner.run(call("publish", broker.outside, subject=subject)) is None


def test_headers_count_towards_the_largest_message(runner, broker, user, service):
    largest = "x" * (user.max_payload - len('NATS/1.0\r\nNats-Msg-Id: call-1\r\n\r\n""'))
    for name in ("publish", "request"):
        with pytest.raises(PermanentError, match="max_payload"):
            runner.run(call(name, broker.outside, subject="shop.a", data=largest + "x"))
    runner.run(call("publish", broker.outside, subject="shop.a", data=largest))
    assert json.loads(runner.run(service.next_msg(30)).data) == largest
